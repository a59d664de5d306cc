"""Convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnconv import ops
from nnconv.formats.keras.lift.layer import KerasLayer, keras_layer, outputs_first
from nnconv.formats.keras.model.specs import CONV_KINDS, TRANSPOSED_KINDS
from nnconv.formats.keras.model.weight_roles import with_bias
from nnconv.ir import Value
from nnconv.ops import Builder
from nnconv.ops.library.windows import convolve

PerAxis = int | Sequence[int]

ADAPTER_OPTIONS = ("lora_rank", "lora_alpha")
"""Keras adds a low-rank adapter to the kernel as it saves it."""
_PADDINGS = {"padding": ("valid", "same", "causal")}


@keras_layer(
    *CONV_KINDS,
    weights=with_bias("kernel"),
    ignores=("use_bias", *ADAPTER_OPTIONS),
    choices=_PADDINGS,
)
def conv(
    layer: KerasLayer,
    build: Builder,
    x: Value,
    *,
    filters: int,
    kernel_size: PerAxis,
    strides: PerAxis = 1,
    dilation_rate: PerAxis = 1,
    padding: str = "valid",
    groups: int = 1,
    data_format: str | None = None,
    activation: Any = None,
) -> Value:
    weight = outputs_first(layer.weight("kernel", *layer.per_axis(kernel_size), None, filters))
    bias = layer.weight_or("bias", 0, filters)
    steps = layer.per_axis(strides), layer.per_axis(dilation_rate)
    y = layer.on_image(
        build, x, data_format, lambda x: convolve(build, x, weight, bias, *steps, padding, groups)
    )
    return layer.activate(build, y, activation)


@keras_layer(
    "SeparableConv1D",
    "SeparableConv2D",
    weights=with_bias("depthwise_kernel", "pointwise_kernel"),
    ignores=("use_bias", "groups"),  # inherited from Conv, and never used
    choices=_PADDINGS,
)
@keras_layer(
    "DepthwiseConv1D",
    "DepthwiseConv2D",
    weights=with_bias("depthwise_kernel"),
    ignores=("use_bias", "groups"),
    choices=_PADDINGS,
)
def depthwise_conv(
    layer: KerasLayer,
    build: Builder,
    x: Value,
    *,
    kernel_size: PerAxis,
    filters: int | None = None,
    depth_multiplier: int = 1,
    strides: PerAxis = 1,
    dilation_rate: PerAxis = 1,
    padding: str = "valid",
    data_format: str | None = None,
    activation: Any = None,
) -> Value:
    window, ones = layer.per_axis(kernel_size), layer.per_axis(1)
    kernel = layer.weight("depthwise_kernel", *window, None, depth_multiplier)
    channels = kernel.shape[-2]
    depth = channels * depth_multiplier
    weight = outputs_first(kernel.reshape(*window, 1, depth))
    steps = layer.per_axis(strides), layer.per_axis(dilation_rate)

    def apply(x: Value) -> Value:
        if "pointwise_kernel" not in layer.weights:
            bias = layer.weight_or("bias", 0, depth)
            return convolve(build, x, weight, bias, *steps, padding, channels)
        y = convolve(build, x, weight, np.zeros(depth), *steps, padding, channels)
        pointwise = outputs_first(layer.weight("pointwise_kernel", *ones, depth, filters))
        bias = layer.weight_or("bias", 0, pointwise.shape[0])
        return convolve(build, y, pointwise, bias, ones, ones, "valid", 1)

    return layer.activate(build, layer.on_image(build, x, data_format, apply), activation)


def _transposed_crop(extent: int, stride: int, padding: str, extra: int | None) -> tuple[int, int]:
    """What Keras cuts from the full result: the pads of the convolution that this one undoes."""
    if extra is None:
        total = extent - stride if padding == "same" else min(extent - stride, 0)
    else:
        total = (extent // 2 * 2 if padding == "same" else 0) - extra
    before = max(total, 0) // 2
    return before, total - before


@keras_layer(
    *TRANSPOSED_KINDS,
    weights=with_bias("kernel"),
    ignores=("use_bias", "groups"),  # inherited from Conv, and never used
    choices={"padding": ("valid", "same")},
)
def conv_transpose(
    layer: KerasLayer,
    build: Builder,
    x: Value,
    *,
    filters: int,
    kernel_size: PerAxis,
    strides: PerAxis = 1,
    dilation_rate: PerAxis = 1,
    padding: str = "valid",
    output_padding: PerAxis | None = None,
    data_format: str | None = None,
    activation: Any = None,
) -> Value:
    window, rank = layer.per_axis(kernel_size), layer.spatial_rank
    weight = layer.weight("kernel", *window, filters, None).transpose(rank, rank + 1, *range(rank))
    bias = layer.weight_or("bias", 0, filters)
    steps, dilations = layer.per_axis(strides), layer.per_axis(dilation_rate)
    extras = [None] * rank if output_padding is None else layer.per_axis(output_padding)
    pads = tuple(
        _transposed_crop(extent, stride, padding, extra)
        for extent, stride, extra in zip(ops.extents(window, dilations), steps, extras)
    )
    y = layer.on_image(
        build,
        x,
        data_format,
        lambda x: build.ConvTranspose(
            x, weight, bias, strides=steps, dilations=dilations, pads=pads
        ),
    )
    return layer.activate(build, y, activation)
