"""Decompositions of convolutions and pools, for runtimes that lack or miscompute some cases."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from math import inf, prod
from typing import Any

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.ir import Node, Size, Value
from nnconv.limits import MAX_PARTS
from nnconv.ops import Builder, Pads, Steps
from nnconv.sizes import maximum


def _check_parts(count: int, what: str) -> None:
    if count > MAX_PARTS:
        raise UnsupportedError(f"its {count:,} {what} exceed the limit of {MAX_PARTS:,}")


def no_pads(axes: int) -> Pads:
    return ((0, 0),) * axes


def kernel_of(window: Node) -> Steps:
    return window.attrs.get("kernel") or ops.kernel_of(window.inputs[1])


def extents_of(window: Node) -> Steps:
    return ops.extents(kernel_of(window), window.attrs["dilations"])


def is_dilated_pool(layer: Node) -> bool:
    return layer.op in (ops.MaxPool, ops.AveragePool) and extents_of(layer) != kernel_of(layer)


def skips_padding(window: Node) -> bool:
    """Whether it is an average that leaves its padding out of the count."""
    is_average = window.op is ops.AveragePool
    return is_average and not window.attrs["count_pads"] and not ops.is_unpadded(window)


def pad_amounts(window: Node) -> tuple[tuple[Size, Size], ...]:
    """For each spatial axis. Those of "same" padding follow from the free sizes."""
    pads, space = window.attrs["pads"], window.inputs[0].shape[2:]
    if not isinstance(pads, str):
        return pads
    amounts = []
    for size, extent, stride in zip(space, extents_of(window), window.attrs["strides"]):
        total = maximum(extent - 1 - (size - 1) % stride, 0)
        less, more = total // 2, (total + 1) // 2
        amounts.append((less, more) if pads == "same_upper" else (more, less))
    return tuple(amounts)


def padded(window: Node, build: Builder, x: Value, pads: Any) -> Value:
    """With cells around the spatial axes that add nothing to the window's maximum or sum."""
    return build.Pad(x, pads=(*no_pads(2), *pads), value=-inf if window.op is ops.MaxPool else 0.0)


def without_pads(window: Node, build: Builder, x: Value) -> Value:
    return build.like(window, x, *window.inputs[1:], pads=no_pads(x.rank - 2))


def ones_by_clipping(build: Builder, x: Value) -> Value:
    """Ones in the shape of one channel, for a runtime that cannot fill a free shape."""
    return build.Clip(build.slice(x, 1, 0, 1), low=1.0, high=1.0)


def pads_apart(
    window: Node,
    build: Builder,
    slide: Callable[[Node, Builder, Value], Value] = without_pads,
    ones: Callable[[Builder, Value], Value] = ones_by_clipping,
) -> Value:
    """A Pad, then `slide`. An average that skips its padding is divided by the same of ones."""

    def applied(y: Value) -> Value:
        return slide(window, build, padded(window, build, y, pad_amounts(window)))

    x = window.inputs[0]
    return build.Div(applied(x), applied(ones(build, x))) if skips_padding(window) else applied(x)


def combined_taps(pool: Node, build: Builder, x: Value, axis: int) -> Value:
    """The maximum or sum along one axis of the copies of `x` that each tap of a pool sees."""
    taps, gap = pool.attrs["kernel"][axis - 2], pool.attrs["dilations"][axis - 2]
    length = x.shape[axis] - (taps - 1) * gap
    shifted = [build.slice(x, axis, tap * gap, tap * gap + length) for tap in range(taps)]
    return reduce(build.Max if pool.op is ops.MaxPool else build.Add, shifted)


def pool_by_taps(pool: Node, build: Builder) -> Value:
    """The taps are combined along every axis, and a pool of one cell takes the strides."""
    kernel, strides = pool.attrs["kernel"], pool.attrs["strides"]
    _check_parts(sum(kernel), "dilated rows and columns")

    def slide(pool: Node, build: Builder, y: Value) -> Value:
        for axis in range(2, y.rank):
            y = combined_taps(pool, build, y, axis)
        ones = (1,) * len(kernel)
        return build.MaxPool(
            y, kernel=ones, strides=strides, dilations=ones, pads=no_pads(len(ones))
        )

    y = pads_apart(pool, build, slide)
    return y if pool.op is ops.MaxPool or skips_padding(pool) else build.Div(y, prod(kernel))


def zero_stuffed(build: Builder, x: Value, axis: int, stride: int) -> Value:
    """With stride - 1 zeros after each cell of an axis."""
    gaps = ops.replaced(no_pads(x.rank + 1), axis + 1, (0, stride - 1))
    spread = build.Pad(build.unsqueeze(x, [axis + 1]), pads=gaps)
    return build.reshape(spread, ops.replaced(x.shape, axis, x.shape[axis] * stride))


def with_unit_axis(layer: Node, build: Builder, image: Value) -> Value:
    """The layer on an image with one more spatial axis in front, where its window is one cell."""
    attrs = layer.attrs
    steps = ("kernel", "strides", "dilations", "sizes", "scales")
    changes: dict[str, Any] = {name: (1, *attrs[name]) for name in steps if attrs.get(name)}
    if "pads" in attrs and not isinstance(attrs["pads"], str):
        changes["pads"] = ((0, 0), *attrs["pads"])
    parameters = [build.unsqueeze(x, [2]) if x.rank > 2 else x for x in layer.inputs[1:]]
    return build.like(layer, image, *parameters, **changes)


def groups_apart(conv: Node, build: Builder) -> Value:
    group = conv.attrs["group"]
    _check_parts(group, "groups")
    parts = [
        build.split(operand, axis, [operand.shape[axis] // group] * group)
        for operand, axis in zip(conv.inputs, (1, 0, 0))
    ]
    return build.concat([build.like(conv, *own, group=1) for own in zip(*parts)], 1)


# These move data with the channels last, where the transposes around them cancel.


def as_2d(layer: Node, build: Builder) -> Value:
    """A 1-D layer on an image of one row."""
    row = build.unsqueeze(build.move_axis(layer.inputs[0], 1, -1), [1])
    y = with_unit_axis(layer, build, build.move_axis(row, -1, 1))
    return build.move_axis(build.squeeze(build.move_axis(y, 1, -1), [1]), -1, 1)


def multiplied_depthwise(conv: Node, build: Builder) -> Value:
    """Each channel repeated, then a plain depthwise convolution."""
    x, weight, bias = conv.inputs
    (batch, channels, *space), outputs = x.shape, weight.shape[0]
    cells = build.reshape(build.move_axis(x, 1, -1), (batch, -1, channels, 1))
    copies = build.broadcast_to(cells, (*cells.shape[:3], outputs // channels))
    x = build.move_axis(build.reshape(copies, (batch, *space, outputs)), -1, 1)
    return build.like(conv, x, weight, bias, group=outputs)


def with_unit_strides(deconv: Node, build: Builder) -> Value:
    """A transposed convolution of the input with zeros between its cells."""
    (x, weight, bias), strides = deconv.inputs, deconv.attrs["strides"]
    y = build.move_axis(x, 1, -1)
    for axis, stride in enumerate(strides, 1):
        y = zero_stuffed(build, y, axis, stride)
    pads = tuple((a, b + stride - 1) for (a, b), stride in zip(deconv.attrs["pads"], strides))
    y = build.move_axis(y, -1, 1)
    return build.like(deconv, y, weight, bias, strides=(1,) * len(strides), pads=pads)
