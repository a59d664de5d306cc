"""Convolutions and pools that name their padding, as TensorFlow's do."""

from __future__ import annotations

from collections.abc import Callable

from nnconv.ir import Value
from nnconv.ops.builder import Builder, Operand
from nnconv.ops.windows import Padding, Steps, extents, kernel_of, same_padding


def on_channels_last(build: Builder, x: Value, change: Callable[[Value], Value]) -> Value:
    """Apply a function of channels-first images to one that has its channels last."""
    return build.move_axis(change(build.move_axis(x, -1, 1)), 1, -1)


def _pads(padding: str, x: Value, extent: Steps, strides: Steps) -> Padding:
    if padding == "same":
        return same_padding(x.shape[2:], extent, strides)
    return tuple([(size - 1 if padding == "causal" else 0, 0) for size in extent])


def convolve(
    build: Builder,
    x: Value,
    weight: Operand,
    bias: Operand,
    strides: Steps,
    dilations: Steps,
    padding: str,
    group: int = 1,
) -> Value:
    """`padding` is "valid", "same" or "causal"."""
    weight = build.constant(weight)
    pads = _pads(padding, x, extents(kernel_of(weight), dilations), strides)
    return build.Conv(x, weight, bias, strides=strides, dilations=dilations, pads=pads, group=group)


def pool(build: Builder, x: Value, kind: str, kernel: Steps, strides: Steps, padding: str) -> Value:
    """`kind` is "max" or "mean"."""
    make = build.MaxPool if kind == "max" else build.AveragePool
    pads = _pads(padding, x, kernel, strides)
    return make(x, kernel=kernel, strides=strides, dilations=(1,) * len(kernel), pads=pads)
