"""Image layers that Barracuda lacks or miscomputes, spelt with those that it runs."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from math import prod

import numpy as np

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.barracuda.lower.net import check_shape
from nnconv.ir import Shape, Value
from nnconv.ir.sizes import lower_bound, static
from nnconv.limits import MAX_PARTS
from nnconv.ops import Builder, Padding, Step

_NO_PADS = ((0, 0), (0, 0))


def _check_parts(count: int, what: str) -> None:
    if count > MAX_PARTS:
        raise UnsupportedError(f"its {count:,} {what} exceed the limit of {MAX_PARTS:,}")


def _groups_apart(build: Builder, layer: Step, x: Value, weight: Value, bias: Value) -> Value:
    group = layer.attrs["group"]
    _check_parts(group, "groups")
    parts = [
        build.split(v, axis, [v.shape[axis] // group] * group)
        for v, axis in ((x, 1), (weight, 0), (bias, 0))
    ]
    return build.concat(
        [build.emit(layer.op, own, layer.attrs | {"group": 1})[0] for own in zip(*parts)], 1
    )


def _multiplied_depthwise(
    build: Builder, layer: Step, x: Value, weight: Value, bias: Value
) -> Value:
    """Each channel repeated, then a plain depthwise convolution."""
    batch, channels, *space = x.shape
    outputs = weight.shape[0]
    cells = build.reshape(build.move_axis(x, 1, -1), (batch, -1, channels, 1))
    copies = build.broadcast_to(cells, (*cells.shape[:3], outputs // channels))
    x = build.move_axis(build.reshape(copies, (batch, *space, outputs)), -1, 1)
    return build.emit(layer.op, [x, weight, bias], layer.attrs | {"group": outputs})[0]


def _spread_out(build: Builder, layer: Step, x: Value, weight: Value, bias: Value) -> Value:
    """Unequal strides are miscomputed, so put zeros between the cells and use a stride of 1."""
    y = build.move_axis(x, 1, -1)
    pads = []
    for axis, (stride, (before, after)) in enumerate(
        zip(layer.attrs["strides"], layer.attrs["pads"]), 1
    ):
        cells = build.unsqueeze(y, [axis + 1])
        cells = build.Pad(cells, pads=ops.replaced(((0, 0),) * 5, axis + 1, (0, stride - 1)))
        y = build.reshape(cells, ops.replaced(y.shape, axis, y.shape[axis] * stride))
        pads.append((before, after + stride - 1))
    attrs = layer.attrs | {"strides": (1, 1), "pads": tuple(pads)}
    return build.emit(layer.op, [build.move_axis(y, -1, 1), weight, bias], attrs)[0]


def _as_2d(build: Builder, layer: Step, x: Value, *parameters: Value) -> Value:
    attrs = dict(layer.attrs)
    for name in ("kernel", "strides", "dilations", "sizes", "scales"):
        attrs |= {name: (1, *attrs[name])} if attrs.get(name) else {}
    if not isinstance(attrs.get("pads", ""), str):
        attrs["pads"] = ((0, 0), *attrs["pads"])
    # The new axis goes in on the channels-last side, where it costs nothing.
    image = build.move_axis(build.unsqueeze(build.move_axis(x, 1, -1), [1]), -1, 1)
    others = [build.unsqueeze(value, [2]) if value.rank == 3 else value for value in parameters]
    y = build.emit(layer.op, [image, *others], attrs)[0]
    return build.move_axis(build.squeeze(build.move_axis(y, 1, -1), [1]), -1, 1)


def _padded(build: Builder, layer: Step, x: Value) -> Value:
    pads = ((0, 0), (0, 0), *explicit_pads(layer.attrs["pads"], x.shape[2:]))
    return build.Pad(x, pads=pads, value=-np.inf if layer.op is ops.MaxPool else 0.0)


def _ones_like_a_channel(build: Builder, x: Value) -> Value:
    return build.Clip(build.slice(x, 1, 0, 1), low=1.0, high=1.0)


def _pads_apart(build: Builder, layer: Step, x: Value, *parameters: Value) -> Value:
    """A Pad, then the layer with none."""

    def applied(y: Value) -> Value:
        attrs = layer.attrs | {"pads": _NO_PADS}
        return build.emit(layer.op, [_padded(build, layer, y), *parameters], attrs)[0]

    if layer.op is not ops.AveragePool or layer.attrs["count_pads"]:
        return applied(x)
    return build.Div(applied(x), applied(_ones_like_a_channel(build, x)))


def _dilated_pool(build: Builder, layer: Step, x: Value) -> Value:
    """Shifted copies are combined along each axis, and a 1x1 pool takes the strides."""
    attrs, is_max = layer.attrs, layer.op is ops.MaxPool
    _check_parts(sum(attrs["kernel"]), "dilated rows and columns")

    def combined(y: Value) -> Value:
        y = _padded(build, layer, y)
        for axis, (taps, step) in enumerate(zip(attrs["kernel"], attrs["dilations"]), 2):
            length = y.shape[axis] - (taps - 1) * step
            shifted = [build.slice(y, axis, at, at + length) for at in range(0, taps * step, step)]
            y = reduce(build.Max if is_max else build.Add, shifted)
        single = {"kernel": (1, 1), "dilations": (1, 1), "pads": _NO_PADS}
        return build.MaxPool(y, strides=attrs["strides"], **single)

    if is_max:
        return combined(x)
    if attrs["count_pads"] or attrs["pads"] == _NO_PADS:
        return build.Div(combined(x), prod(attrs["kernel"]))
    return build.Div(combined(x), combined(_ones_like_a_channel(build, x)))


def explicit_pads(pads: Padding, space: Shape) -> ops.Pads:
    """The runtime's own "same" takes the height's padding from the width."""
    if isinstance(pads, str):
        static(space, 'the size of an image with strided "same" padding')
        raise UnsupportedError(f"Barracuda miscomputes {pads} padding")
    return pads


def _can_pad_itself(layer: Step, x: Value, *parameters: Value) -> bool:
    attrs = layer.attrs
    pads = explicit_pads(attrs["pads"], x.shape[2:])
    (top, _), (left, right) = pads
    if attrs.get("count_pads"):
        return pads == _NO_PADS
    if layer.op is not ops.Conv or attrs["group"] > 1:
        return left == top  # Burst takes the top pad for the left one
    kernel = ops.kernel_of(parameters[0])
    if kernel == (1, 1):
        return pads == _NO_PADS  # the compute shader for this size ignores them
    # Burst copies a row for each column of the kernel, and asserts if that misses the image.
    _, extent = ops.extents(kernel, attrs["dilations"])
    _, stride = attrs["strides"]
    width = max(lower_bound(x.shape[3]), extent - left - right, 1)
    last_start = (width + left + right - extent) // stride * stride
    if left and stride > 1:
        return left <= last_start and max(extent - left, stride) - 1 <= width
    return left <= last_start + 1 and extent - left - 1 <= width


def composition(layer: Step, x: Value, *parameters: Value) -> Callable[..., Value] | None:
    """How to spell a layer that Barracuda cannot run as it is."""
    op, attrs = layer
    check_shape(x.shape)
    if x.rank == 3:
        return _as_2d
    if x.rank != 4:
        raise UnsupportedError(f"Barracuda has no {x.rank - 2}-D {op}")
    if attrs.get("group", 1) > 1:
        outputs, inputs = parameters[0].shape[:2]
        if op is ops.ConvTranspose or inputs != 1:
            return _groups_apart
        if outputs != attrs["group"]:
            return _multiplied_depthwise
    if op is ops.ConvTranspose and len(set(attrs["strides"])) > 1:
        return _spread_out
    if "kernel" in attrs and ops.extents(attrs["kernel"], attrs["dilations"]) != attrs["kernel"]:
        return _dilated_pool
    if op in (ops.Conv, ops.MaxPool, ops.AveragePool):
        return None if _can_pad_itself(layer, x, *parameters) else _pads_apart
    return None
