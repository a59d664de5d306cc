"""Layers with windows or weights."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnconv import ops
from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.espresso.lifting import Layer, as_images, espresso_layer, known, like_images
from nnconv.formats.espresso.reader import PREPROCESSING
from nnconv.ir import Value
from nnconv.ir.sizes import product, static
from nnconv.ir.types import with_rank
from nnconv.ops import Builder, Pads, Sampling, Steps, indexing

_WINDOW_KEYS = ("pad_t", "pad_b", "pad_l", "pad_r", "pad_mode", "stride_", "dilation_")
_PLAIN_PADDING = {"pad_fill_mode": 0, "pad_value": 0}
_PLAIN_CONV = {**_PLAIN_PADDING, "fused_tanh": 0, "has_batch_norm": 0, "n_parallel": 1}
_CONV_KEYS = (*_WINDOW_KEYS, "C", "K", "Nx", "Ny")


def _steps(layer: Layer, prefix: str) -> Steps:
    return layer.config.get(f"{prefix}_y", 1), layer.config.get(f"{prefix}_x", 1)


def given_pads(layer: Layer) -> Pads:
    top, bottom, left, right = (layer.config.get(f"pad_{side}", 0) for side in "tblr")
    return (top, bottom), (left, right)


def _window(layer: Layer, x: Value, kernel: Steps) -> dict[str, Any]:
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
    return {"strides": strides, "dilations": dilations, "pads": pads}


def _kernel_and_bias(layer: Layer) -> tuple[Any, Any]:
    if "kernel" not in layer.weights:
        raise ModelError("it names no blob of weights")
    kernel = layer.weights["kernel"]
    return kernel, layer.weights.get("bias", np.zeros(kernel.shape[0]))


@espresso_layer("convolution", reads=_CONV_KEYS, only=_PLAIN_CONV)
def convolution(
    layer: Layer, build: Builder, x: Value, *, n_groups: int = 1, fused_relu: int = 0
) -> Value:
    kernel, bias = _kernel_and_bias(layer)
    images = as_images(build, x)
    y = build.Conv(images, kernel, bias, group=n_groups, **_window(layer, images, kernel.shape[2:]))
    return like_images(build, build.Relu(y) if fused_relu else y, x)


@espresso_layer("deconvolution", reads=(*_CONV_KEYS, "deconv_out_"), only=_PLAIN_CONV)
def deconvolution(
    layer: Layer, build: Builder, x: Value, *, n_groups: int = 1, fused_relu: int = 0
) -> Value:
    kernel, bias = _kernel_and_bias(layer)
    if kernel.shape[1] != 1 and kernel.shape[0] != n_groups:
        raise UnsupportedError("the order of its weights is known only where it is depthwise")
    images = as_images(build, x)
    mode = known({0: "given", 1: "same", 2: "valid"}, "pad_mode", layer.config.get("pad_mode", 0))
    window = _window(layer, images, kernel.shape[2:])
    if mode == "same":
        extents = ops.extents(kernel.shape[2:], window["dilations"])
        excess = [extent - stride for extent, stride in zip(extents, window["strides"])]
        if any(cells < 0 or cells % 2 for cells in excess):
            raise UnsupportedError("which side its uneven padding crops is not known")
        window["pads"] = tuple([(cells // 2, cells // 2) for cells in excess])
    y = build.ConvTranspose(images, kernel, bias, group=n_groups, **window)
    for side, size in zip(("height", "width"), y.shape[2:]):
        if layer.config.get(f"deconv_out_{side}", 0) not in (0, size):
            raise UnsupportedError(f"its deconv_out_{side} is not {size}, which its window gives")
    return like_images(build, build.Relu(y) if fused_relu else y, x)


@espresso_layer("inner_product", reads=("nB", "nC"), only={"has_tanh": 0, "has_prelu": 0})
def inner_product(
    layer: Layer, build: Builder, x: Value, *, has_relu: int = 0, is_lookup: int = 0
) -> Value:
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
    y = build.Relu(y) if has_relu else y
    return build.unsqueeze(y, [-2, -1]) if on_channels else y


def _rounded_up(size: int, pads: tuple[int, int], extent: int, stride: int) -> tuple[int, int]:
    """Pads with room for a last, partial window, unless that would start past the input."""
    before, after = pads
    overhang = -(size + before + after - extent) % stride
    return (before, after + overhang) if after + overhang < extent else pads


@espresso_layer("pool", reads=(*_WINDOW_KEYS, "size_"), only=_PLAIN_PADDING)
def pool(
    layer: Layer,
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
        if known({0: False, 2: True}, "top_shape_style", top_shape_style):
            sizes = static(images.shape[2:], "its size")
            extents = ops.extents(kernel, window["dilations"])
            grown = list(map(_rounded_up, sizes, window["pads"], extents, window["strides"]))
            if tuple(grown) != window["pads"] and kind == "mean" and counts_pads:
                raise UnsupportedError("whether its last window counts its overhang is not known")
            window["pads"] = tuple(grown)
        if kind == "max":
            y = build.MaxPool(images, **window)
        else:
            y = build.AveragePool(images, count_pads=counts_pads, **window)
    if kind == "L2":
        y = build.Sqrt(build.Mul(y, kernel[0] * kernel[1]))
    return like_images(build, y, x)


@espresso_layer(
    "upsample",
    reads=("scaling_factor_", "fractional_scaling_"),
    only={"use_fractional_scale_factors": False},
)
def upsample(
    layer: Layer,
    build: Builder,
    x: Value,
    *,
    mode: int = 0,
    is_legacy_mode: int = 1,
    align_corners: int = 0,
) -> Value:
    sampling = known(
        {0: Sampling("nearest", "asymmetric", "floor"), 1: Sampling("linear")}, "mode", mode
    )
    if mode and (is_legacy_mode or align_corners):
        raise UnsupportedError("its bilinear grid is known only for half-pixel centres")
    images = as_images(build, x)
    sizes = tuple(size * k for size, k in zip(images.shape[2:], _steps(layer, "scaling_factor")))
    return like_images(build, build.Resize(images, sizes=sizes, sampling=sampling), x)


@espresso_layer(PREPROCESSING, only={"center_mean": 0})
def preprocessing(
    layer: Layer,
    build: Builder,
    x: Value,
    *,
    scale: float = 1.0,
    bias_r: float = 0.0,
    bias_g: float = 0.0,
    bias_b: float = 0.0,
    bias_a: float = 0.0,
    is_network_bgr: int = 0,
) -> Value:
    channels, biases = with_rank(x.shape, 5)[2], [bias_r, bias_g, bias_b]
    is_plain = len(set(biases)) == 1 and (channels == 3 or bias_a == bias_r)
    if not is_plain and (channels != 3 or is_network_bgr):
        raise UnsupportedError(
            "which channel takes which bias is not known; convert with --no-preprocessing and "
            "scale the pixels yourself"
        )
    shift = float(bias_r) if is_plain else np.array(biases, np.float32).reshape(3, 1, 1)
    return build.Add(build.Mul(x, float(scale)), shift)
