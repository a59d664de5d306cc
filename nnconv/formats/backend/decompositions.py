"""Decompositions into simpler ops that more than one target needs."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.ir import FLOAT32, INT32, Node, Size, Value
from nnconv.limits import MAX_MADE_ELEMENTS
from nnconv.rewrite import Replacement
from nnconv.sizes import fixed, is_fixed, static

Pair = tuple[Size, Size]

WRAPPING_OPS = (ops.Add, ops.Sub, ops.Mul, ops.Neg, ops.Square)
_MAX_REVERSED = 2**16


def has_computed_parameters(layer: Node) -> bool:
    return any(value.const is None for value in layer.inputs[1:])


def pad_by_gather(build: ops.Builder, x: Value, axis: int, pads: Pair, mode: Any) -> Value:
    """Wraps or mirrors an axis of a fixed size, by any amount."""
    size = fixed(x.shape[axis], f"the size of an axis with {mode} padding")
    amounts = static(pads, "the padding")
    if (count := size + sum(amounts)) > MAX_MADE_ELEMENTS:
        raise UnsupportedError(
            f"its {mode} padding needs {count:,} indices; the limit is {MAX_MADE_ELEMENTS:,}"
        )
    return build.Gather(x, np.pad(np.arange(size), amounts, mode), axis=axis)


def pad_by_slices(build: ops.Builder, x: Value, axis: int, pads: Pair, mode: str) -> Value:
    """Wraps or mirrors one axis, by no more than its size."""
    size, (before, after) = x.shape[axis], pads
    if mode == "wrap":
        spans = [(size - before, size, 1), (0, after, 1)]
    else:
        first, last = (1, size - 2) if mode == "reflect" else (0, size - 1)
        spans = [(first + before - 1, first - 1, -1), (last, last - after, -1)]
    head, tail = ([build.slice(x, axis, *span)] if span[0] != span[1] else [] for span in spans)
    return build.concat([*head, x, *tail], axis)


def stepped_slice(node: Node, build: ops.Builder, can_flip: bool = False) -> Replacement:
    """Fold the axis into (count, step) and take the first column.

    With `can_flip`, the reversal of a whole free axis is left to the target.
    """
    (y,), spans = node.inputs, node.attrs["spans"]
    if all(step == 1 for _, _, step in spans):
        return None
    for axis, (span, count) in enumerate(zip(spans, node.output.shape)):
        start, stop, step = span
        if step == 1 or count == 1:
            y = build.slice(y, axis, start, stop if step == 1 else start + 1)
            continue
        stride = abs(step)
        first = start if step > 0 else start + (count - 1) * step
        # Whole rows may be there already, if they start a little early.
        spare, column = y.shape[axis] - count * stride, 0
        if is_fixed(spare) and is_fixed(first) and spare >= 0:
            column = max(first - spare, 0)
            y = build.slice(y, axis, first - column, first - column + count * stride)
        else:
            y = build.slice(y, axis, first, first + (count - 1) * stride + 1)
            if stride > 1:
                y = build.Pad(y, pads=ops.replaced(((0, 0),) * y.rank, axis, (0, stride - 1)))
        if stride > 1:
            folded = build.reshape(y, (*y.shape[:axis], count, stride, *y.shape[axis + 1 :]))
            y = build.squeeze(build.slice(folded, axis + 1, column, column + 1), [axis + 1])
        if step < 0 and can_flip and not is_fixed(count):
            y = build.slice(y, axis, count - 1, -1, -1)
        elif step < 0:
            if (length := fixed(count, "the length to reverse")) > _MAX_REVERSED:
                raise UnsupportedError(f"an axis of {length} elements is too long to reverse")
            cells = build.split(y, axis, [1] * length)
            y = build.concat(cells[::-1], axis)
    return build.Identity(y)


def wrapping_arithmetic(node: Node, build: ops.Builder) -> Replacement:
    dtype = node.output.dtype
    if dtype.kind not in "iu" or dtype.itemsize > 2:
        return None
    return build.Cast(build.like(node, *[build.Cast(x, to=INT32) for x in node.inputs]), to=dtype)


def wrapping_cast(node: Node, build: ops.Builder) -> Replacement:
    """An integer that is too large for a narrow type loses its upper bits."""
    (x,), dtype = node.inputs, node.output.dtype
    if x.dtype.kind not in "iu" or dtype.kind not in "iu" or dtype.itemsize > 2:
        return None
    low = np.iinfo(dtype).min
    wrapped = build.Mod(build.Sub(build.cast(x, FLOAT32), low), 256**dtype.itemsize)
    return build.Cast(build.Add(wrapped, low), to=dtype)
