"""The ways in which frameworks pad their convolutions and pools, and lay out their kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from nnconv.errors import UnsupportedError
from nnconv.ir import Size, Value
from nnconv.limits import MAX_MADE_ELEMENTS
from nnconv.ops.builder import Builder, Operand
from nnconv.ops.movement import Pads
from nnconv.ops.windows import Padding, Steps, extents, kernel_of, same_padding
from nnconv.sizes import fixed, is_fixed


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


def rounding_up(x: Value, spans: Steps, strides: Steps, pads: Pads) -> Pads:
    """Pads under which rounding down gives the windows of `ceil_mode`.

    That adds a window only if it starts inside the input or the padding before it.
    """
    grown = []
    for size, extent, stride, (before, after) in zip(x.shape[2:], spans, strides, pads):
        most = max(min(after + stride, extent) - 1, after)
        if is_fixed(size):
            most = max(most - (size + before + most - extent) % stride, after)
        grown.append((before, most))
    return tuple(grown)


def average(
    build: Builder, x: Value, declared: Padding, pads: Padding, count_pads: bool, **window: Steps
) -> Value:
    """An average pool, whose `pads` may have grown from the `declared` ones by `rounding_up`."""
    if not count_pads or isinstance(declared, str) or isinstance(pads, str) or pads == declared:
        return build.AveragePool(x, pads=pads, count_pads=count_pads, **window)
    # The declared padding counts, but the overhang of the last window does not.
    overhang = tuple((0, grown[1] - given[1]) for grown, given in zip(pads, declared))
    padded = build.Pad(x, pads=((0, 0), (0, 0), *declared))
    return build.AveragePool(padded, pads=overhang, **window)


def outputs_first(build: Builder, weight: Value, group: int) -> Value:
    """The weight for ConvTranspose, from one of (inputs, outputs / group, *kernel)."""
    inputs, outputs, *kernel = weight.shape
    grouped = build.reshape(weight, (group, inputs // group, outputs, *kernel))
    shape = (group * outputs, inputs // group, *kernel)
    return build.reshape(build.move_axis(grouped, 2, 1), shape)


def columns_to_image(
    build: Builder,
    x: Value,
    space: Sequence[Size],
    kernel: Steps,
    strides: Steps,
    dilations: Steps,
    pads: Pads,
) -> Value:
    """A transposed convolution whose kernels each put one cell of the block in its place."""
    cells = prod(kernel)
    channels = fixed(x.shape[1], "the number of channels") // cells
    if max(channels, 1) * cells**2 > MAX_MADE_ELEMENTS:
        raise UnsupportedError("its blocks are too large")
    counts, crops = [], []
    for axis, extent in enumerate(extents(kernel, dilations)):
        before, after = pads[axis]
        room = space[axis] + before + after - extent
        counts.append(room // strides[axis] + 1)
        crops.append((before, after - fixed(room % strides[axis], "its image shape")))
    weight = np.tile(np.eye(cells, dtype=x.dtype), (channels, 1, 1))
    return build.ConvTranspose(
        build.reshape(x, (*x.shape[:2], *counts)),
        build.constant(weight.reshape(channels, cells, *kernel), x.dtype),
        build.full([channels], 0, x.dtype),
        strides=strides,
        dilations=dilations,
        pads=tuple(crops),
        group=channels,
    )
