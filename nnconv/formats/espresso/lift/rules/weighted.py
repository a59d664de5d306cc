"""Layers with windows or weights."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnconv import ops
from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.espresso.file.preprocessing import PREPROCESSING, WITHOUT_IT
from nnconv.formats.espresso.lift.registry import (
    EspressoLayer,
    as_images,
    espresso_layer,
    known,
    like_images,
)
from nnconv.ir import Value
from nnconv.ir.types import with_rank
from nnconv.ops import Builder, Pads, Sampling, Steps
from nnconv.ops.library import indexing
from nnconv.sizes import fixed, product, static

_PAD_KEYS = ("pad_t", "pad_b", "pad_l", "pad_r", "pad_mode", "pad_fill_mode", "pad_value")
_WINDOW_KEYS = (*_PAD_KEYS, "stride_", "dilation_")
_CONV_KEYS = (*_WINDOW_KEYS, "C", "K", "Nx", "Ny", "fused_relu", "fused_tanh")
_DECONV_SIZES = ("deconv_out_height", "deconv_out_width")
_GRIDS = {(1, 0): "asymmetric", (0, 0): "half_pixel", (0, 1): "align_corners"}
"""Core ML's three bilinear grids. The legacy one is that of models older than the other two."""


def _steps(layer: EspressoLayer, prefix: str) -> Steps:
    return layer.config.get(f"{prefix}_y", 1), layer.config.get(f"{prefix}_x", 1)


def given_pads(layer: EspressoLayer) -> Pads:
    top, bottom, left, right = (layer.config.get(f"pad_{side}", 0) for side in "tblr")
    return (top, bottom), (left, right)


def _require_zero_fill(layer: EspressoLayer) -> None:
    for key in ("pad_fill_mode", "pad_value"):
        known({0: None}, key, layer.config.get(key, 0))


def _window(layer: EspressoLayer, x: Value, kernel: Steps) -> dict[str, Any]:
    strides, dilations = _steps(layer, "stride"), _steps(layer, "dilation")
    mode = known(
        {0: "given", 1: "upper", 2: "valid", 4: "lower"},
        "pad_mode",
        layer.config.get("pad_mode", 0),
    )
    pads: Any = given_pads(layer) if mode == "given" else ((0, 0), (0, 0))
    if mode in ("upper", "lower"):
        pads = ops.same_padding(
            x.shape[2:], ops.extents(kernel, dilations), strides, mode == "upper"
        )
    if pads != ((0, 0), (0, 0)):
        _require_zero_fill(layer)
    return {"strides": strides, "dilations": dilations, "pads": pads}


def _kernel_and_bias(layer: EspressoLayer) -> tuple[Any, Any]:
    if "kernel" not in layer.weights:
        raise ModelError("it names no blob of weights")
    kernel = layer.weights["kernel"]
    return kernel, layer.weights.get("bias", np.zeros(kernel.shape[0]))


def _fused(layer: EspressoLayer, build: Builder, y: Value, prefix: str) -> Value:
    """The two commute, so their order need not be known."""
    y = build.Relu(y) if layer.config.get(f"{prefix}_relu") else y
    has_tanh = known({0: False, 1: True}, f"{prefix}_tanh", layer.config.get(f"{prefix}_tanh", 0))
    return build.Tanh(y) if has_tanh else y


@espresso_layer("convolution", reads=_CONV_KEYS)
def convolution(layer: EspressoLayer, build: Builder, x: Value, *, n_groups: int = 1) -> Value:
    kernel, bias = _kernel_and_bias(layer)
    images = as_images(build, x)
    y = build.Conv(images, kernel, bias, group=n_groups, **_window(layer, images, kernel.shape[2:]))
    return like_images(build, _fused(layer, build, y, "fused"), x)


def _crops(layer: EspressoLayer, axis: int, extent: int, stride: int) -> tuple[int, int]:
    """What a deconvolution takes from the ends of h (0) or w (1). A negative crop adds cells."""
    mode = known({0: "given", 1: "same", 2: "valid"}, "pad_mode", layer.config.get("pad_mode", 0))
    before, after = given_pads(layer)[axis] if mode == "given" else (0, 0)
    if mode == "same":
        if extent < stride:
            raise UnsupportedError("where its gaps between windows end is not known")
        before, after = (extent - stride) // 2, (extent - stride + 1) // 2
    recorded = fixed(with_rank(layer.input_shapes[0], 2)[axis - 2], "its size")
    size, key = (recorded - 1) * stride + extent - before - after, _DECONV_SIZES[axis]
    extra = (layer.config.get(key) or size) - size
    if extra and (after or not 0 < extra < stride):
        raise UnsupportedError(f"its {key} is not {size}, which its window gives")
    return before, after - extra


@espresso_layer("deconvolution", reads=(*_CONV_KEYS, *_DECONV_SIZES))
def deconvolution(layer: EspressoLayer, build: Builder, x: Value, *, n_groups: int = 1) -> Value:
    kernel, bias = _kernel_and_bias(layer)
    if n_groups not in (1, kernel.shape[0]) and kernel.shape[1] != 1:
        raise UnsupportedError("the order of its weights is not known for groups of this size")
    _require_zero_fill(layer)
    strides, dilations = _steps(layer, "stride"), _steps(layer, "dilation")
    extents = ops.extents(kernel.shape[2:], dilations)
    crops = tuple([_crops(layer, axis, extents[axis], strides[axis]) for axis in (0, 1)])
    window = {"strides": strides, "dilations": dilations, "pads": crops}
    y = build.ConvTranspose(as_images(build, x), kernel, bias, group=n_groups, **window)
    return like_images(build, _fused(layer, build, y, "fused"), x)


@espresso_layer("inner_product", reads=("nB", "nC", "has_relu", "has_tanh"))
def inner_product(layer: EspressoLayer, build: Builder, x: Value, *, is_lookup: int = 0) -> Value:
    """It maps an image to the channels of one cell, or else the last axis."""
    kernel, bias = _kernel_and_bias(layer)
    outputs, width = kernel.shape[0], 1 if is_lookup else kernel.shape[1]
    shape = with_rank(x.shape, 4)
    on_channels = layer.shapes[0][-3:] == (outputs, 1, 1) and product(shape[-3:]) == width
    rows = build.reshape(x, (*shape[:-3], width)) if on_channels else x
    if is_lookup:
        table = build.transpose(build.constant(kernel), (1, 0))
        y = indexing.take(build, table, build.reshape(rows, (-1,)), 0)
        y = build.Add(y, bias) if "bias" in layer.weights else y
        y = build.reshape(y, (*rows.shape[:-1], outputs))
    else:
        y = build.Dense(rows, kernel, bias)
    y = _fused(layer, build, y, "has")
    return build.unsqueeze(y, [-2, -1]) if on_channels else y


def _rounded_up(size: int, pads: tuple[int, int], extent: int, stride: int) -> tuple[int, int]:
    """Pads with room for a last, partial window, unless that would start past the input."""
    before, after = pads
    overhang = -(size + before + after - extent) % stride
    return (before, after + overhang) if after + overhang < extent else pads


@espresso_layer("pool", reads=(*_WINDOW_KEYS, "size_"))
def pool(
    layer: EspressoLayer,
    build: Builder,
    x: Value,
    *,
    avg_or_max: int,
    is_global: int = 0,
    average_count_exclude_padding: int = 0,
    top_shape_style: int = 0,
) -> Value:
    kind = known({0: "mean", 1: "max", 2: "L2"}, "avg_or_max", avg_or_max)
    images = as_images(build, x)
    images = build.Square(images) if kind == "L2" else images
    kernel = static(images.shape[2:], "its size") if is_global else _steps(layer, "size")
    if is_global:
        y = build.GlobalPool(images, kind="max" if kind == "max" else "mean")
    else:
        window: dict[str, Any] = {**_window(layer, images, kernel), "kernel": kernel}
        counts_pads = kind == "L2" or not average_count_exclude_padding
        if known({0: False, 1: True, 2: True}, "top_shape_style", top_shape_style):
            sizes = static(images.shape[2:], "its size")
            extents = ops.extents(kernel, window["dilations"])
            grown = list(map(_rounded_up, sizes, window["pads"], extents, window["strides"]))
            if tuple(grown) != window["pads"]:
                _require_zero_fill(layer)
                if top_shape_style == 1:
                    raise UnsupportedError("whether top_shape_style 1 rounds up is not known")
                if kind == "mean" and counts_pads:
                    raise UnsupportedError(
                        "whether its last window counts its overhang is not known"
                    )
            window["pads"] = tuple(grown)
        if kind == "max":
            y = build.MaxPool(images, **window)
        else:
            y = build.AveragePool(images, count_pads=counts_pads, **window)
    if kind == "L2":
        y = build.Sqrt(build.Mul(y, kernel[0] * kernel[1]))
    return like_images(build, y, x)


@espresso_layer("upsample", reads=("scaling_factor_", "fractional_scaling_"))
def upsample(
    layer: EspressoLayer,
    build: Builder,
    x: Value,
    *,
    mode: int = 0,
    is_legacy_mode: int = 1,
    align_corners: int = 0,
) -> Value:
    images, factors = as_images(build, x), _steps(layer, "scaling_factor")
    sampling = Sampling("nearest", "asymmetric", "floor")
    # Every grid gives the same along an axis that has one cell or keeps its size.
    interpolates = any(1 not in pair for pair in zip(images.shape[2:], factors))
    if known({0: False, 1: True}, "mode", mode) and interpolates:
        flags = (is_legacy_mode, align_corners)
        sampling = Sampling("linear", known(_GRIDS, "is_legacy_mode and align_corners", flags))
    sizes = tuple(size * k for size, k in zip(images.shape[2:], factors))
    return like_images(build, build.Resize(images, sizes=sizes, sampling=sampling), x)


@espresso_layer(
    "crop_and_resize",
    reads=("target_size_",),
    only={"spatial_scale": 1, "crop_index_mode": 0, "mode": 1},
)
def resize_bilinear(
    layer: EspressoLayer, build: Builder, x: Value, *boxes: Value, grid_sampling_mode: int
) -> Value:
    """The modes are numbered as Core ML's sampling methods."""
    if boxes:
        raise UnsupportedError("how it reads its boxes is not known")
    sizes = layer.config["target_size_h"], layer.config["target_size_w"]
    grids = {0: "align_corners", 1: "align_corners", 2: "asymmetric"}
    grid = known(grids, "grid_sampling_mode", grid_sampling_mode)
    images = as_images(build, x)
    if grid == "align_corners" and any(n == 1 != old for n, old in zip(sizes, images.shape[2:])):
        raise UnsupportedError("where it samples a single cell is not known")
    y = build.Resize(images, sizes=sizes, sampling=Sampling("linear", grid))
    return like_images(build, y, x)


@espresso_layer(PREPROCESSING)
def preprocessing(
    layer: EspressoLayer,
    build: Builder,
    x: Value,
    *,
    scale: float = 1.0,
    bias_r: float = 0.0,
    bias_g: float = 0.0,
    bias_b: float = 0.0,
    bias_a: float = 0.0,
    is_network_bgr: int = 0,
    biases: list[float] | None = None,
) -> Value:
    channels = with_rank(x.shape, 5)[2]
    if biases is None:
        biases = [bias_r, bias_g, bias_b]
        is_order_known = channels == 3 and not is_network_bgr
        candidates = biases if channels == 3 else [*biases, bias_a]
    else:
        is_order_known, candidates = channels == len(biases), biases
    is_plain = len(set(candidates)) == 1
    if not is_plain and not is_order_known:
        raise UnsupportedError(f"which channel takes which bias is not known; {WITHOUT_IT}")
    shift = float(biases[0]) if is_plain else np.array(biases, np.float32).reshape(3, 1, 1)
    return build.Add(build.Mul(x, float(scale)), shift)
