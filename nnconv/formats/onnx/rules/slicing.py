"""Slices, gathers and pads."""

from __future__ import annotations

from collections.abc import Sequence

from nnconv import ops
from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.onnx.context import OnnxNode, known_array, known_ints, known_sizes
from nnconv.formats.onnx.registry import onnx_op
from nnconv.ir import Size, Value
from nnconv.ir.sizes import is_fixed, maximum
from nnconv.ops import Builder
from nnconv.ops.indexing import span_of


@onnx_op("Slice")
def slice_(
    node: OnnxNode,
    build: Builder,
    x: Value,
    *given: Value | None,
    starts: Sequence[Size] = (),
    ends: Sequence[Size] = (),
    axes: Sequence[int] = (),
) -> Value:
    first, last, along, by = (*given, None, None, None, None)[:4]
    if first is not None and last is not None:
        starts, ends = known_sizes(first, "starts"), known_sizes(last, "ends")
    axes = (axes if along is None else known_ints(along, "axes")) or range(len(starts))
    steps = [1] * len(starts) if by is None else known_ints(by, "steps")
    spans: list[ops.Span] = [(0, size, 1) for size in x.shape]
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        spans[axis] = span_of(start, end, step, x.shape[axis])
    return build.Slice(x, spans=tuple(spans))


@onnx_op("Gather")
def gather(node: OnnxNode, build: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = ops.normal_axis(axis, x.rank)
    size, known = x.shape[axis], ops.sizes_of(indices) if indices.shape in ((), (1,)) else None
    if known is None:
        return build.Gather(x, indices, axis=axis)
    (index,) = known
    if is_fixed(index) and is_fixed(size) and not -size <= index < size:
        raise ModelError(f"index {index} is outside an axis of size {size}")
    index = index + size if is_fixed(index) and index < 0 else index
    cell = build.slice(x, axis, index, index + 1)
    return cell if indices.rank else build.squeeze(cell, [axis])


@onnx_op("Pad")
def pad(
    node: OnnxNode,
    build: Builder,
    x: Value,
    given: Value | None = None,
    fill: Value | None = None,
    along: Value | None = None,
    *,
    mode: str = "constant",
    pads: Sequence[Size] = (),
    paddings: Sequence[Size] = (),
    value: float = 0.0,
) -> Value:
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise UnsupportedError(f"its mode {mode!r} is unknown")
    amounts = (pads or paddings) if given is None else known_sizes(given, "pads")
    axes = range(x.rank) if along is None else known_ints(along, "axes")
    if fill is not None and 0 not in fill.shape:
        value = known_array(fill, "fill value").item()
    pairs: list[tuple[Size, Size]] = [(0, 0)] * x.rank
    for axis, before, after in zip(axes, amounts, amounts[len(axes) :]):
        # A negative amount crops. Spelt this way, the crop and the pad add up to the amount.
        cut = [maximum(amount, 0) - amount for amount in (before, after)]
        x = build.slice(x, axis, cut[0], x.shape[axis] - cut[1])
        pairs[axis] = maximum(before, 0), maximum(after, 0)
    return build.Pad(x, pads=tuple(pairs), mode=mode, value=value)
