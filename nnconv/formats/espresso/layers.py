"""Layers with windows or weights."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnconv import ops
from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.espresso.lifting import Layer, as_images, espresso_layer, known, like_images
from nnconv.formats.espresso.reader import PREPROCESSING
from nnconv.ir import Value
from nnconv.ir.sizes import static
from nnconv.ir.types import with_rank
from nnconv.ops import Builder, Pads, Sampling, Steps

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
    known({0: "given", 2: "valid"}, "pad_mode", layer.config.get("pad_mode", 0))
    y = build.ConvTranspose(
        images, kernel, bias, group=n_groups, **_window(layer, images, kernel.shape[2:])
    )
    return like_images(build, build.Relu(y) if fused_relu else y, x)


@espresso_layer(
    "inner_product", reads=("nB", "nC"), only={"has_tanh": 0, "has_prelu": 0, "is_lookup": 0}
)
def inner_product(layer: Layer, build: Builder, x: Value, *, has_relu: int = 0) -> Value:
    """It maps the channels of an image of one cell, and otherwise the last axis."""
    kernel, bias = _kernel_and_bias(layer)
    on_channels = len(layer.shapes[0]) >= 4 and layer.shapes[0][-3:] == (kernel.shape[0], 1, 1)
    rows = build.reshape(x, (*with_rank(x.shape, 4)[:-3], -1)) if on_channels else x
    y = build.Dense(rows, kernel, bias)
    y = build.Relu(y) if has_relu else y
    return build.unsqueeze(y, [-2, -1]) if on_channels else y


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
        window = _window(layer, images, kernel) | {"kernel": kernel}
        counts_pads = kind == "L2" or not average_count_exclude_padding
        if known({0: False, 2: True}, "top_shape_style", top_shape_style):
            grown = [
                (before, after + max((new - 1) * stride + extent - size - before - after, 0))
                for (before, after), size, new, stride, extent in zip(
                    window["pads"],
                    static(images.shape[2:], "its size"),
                    static(layer.shapes[0][-2:], "its size"),
                    window["strides"],
                    kernel,
                )
            ]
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


@espresso_layer("batchnorm", reads=("C", "training_momentum"))
def batchnorm(
    layer: Layer,
    build: Builder,
    x: Value,
    *,
    training: int = 0,
    training_instancenorm: int = 0,
    training_eps: float | None = None,
) -> Value:
    if not (training and training_instancenorm) or training_eps is None:
        raise UnsupportedError("only its instance-norm form is known; the others would be guesses")
    gamma, beta, _, _ = np.ascontiguousarray(layer.weights["parameters"].numpy().T)
    y = build.GroupNorm(as_images(build, x), gamma, beta, groups=len(gamma), epsilon=training_eps)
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
    return build.Add(build.Mul(x, scale), bias_r if is_plain else np.reshape(biases, (3, 1, 1)))
