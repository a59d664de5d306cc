"""Slices, gathers and pads."""

from __future__ import annotations

from collections.abc import Sequence

from nnconv import ops
from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.onnx.lift.context import known_array, known_ints, known_sizes
from nnconv.formats.onnx.lift.registry import OnnxNode, onnx_op
from nnconv.ir import Size, Value
from nnconv.ops import Builder
from nnconv.ops.library.indexing import index, pad_or_crop, span_of
from nnconv.sizes import at_most, is_fixed

_ENDLESS = (2**31 - 1, 2**63 - 1)


def _keep_if_signs_vary(node: OnnxNode, indices: Sequence[Size]) -> None:
    """ONNX itself counts a negative index from the end, with no arithmetic to tell the sign."""
    if not all(is_fixed(i) or at_most(0, i) or at_most(i, -1) for i in indices):
        node.keep_in_onnx()


@onnx_op("Slice", "DynamicSlice")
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
    _keep_if_signs_vary(node, [*starts, *ends])
    spans: list[ops.Span] = [(0, size, 1) for size in x.shape]
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if step < 0 and is_fixed(start) and at_most(start, -x.shape[axis] - 1):
            start = 0  # ONNX clamps it to the axis, where Python gives nothing
        if step < 0 and end in _ENDLESS:
            end = -(2**63)  # onnxruntime reads it as "to the end" in either direction
            node.dispute_shape()
        spans[axis] = span = span_of(start, end, step, x.shape[axis])
        is_tail = step > 0 and at_most(start, 0) and span[1] == x.shape[axis]
        if not is_tail and not at_most(0, ops.span_length(span)):
            node.keep_in_onnx()  # at small sizes its ends cross, and its length is 0
    return build.Slice(x, spans=tuple(spans))


@onnx_op("Gather")
def gather(node: OnnxNode, build: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = ops.normal_axis(axis, x.rank)
    known = ops.sizes_of(indices) if indices.shape in ((), (1,)) else None
    if known is None:
        return build.Gather(x, indices, axis=axis)
    _keep_if_signs_vary(node, known)
    return index(build, x, [*[slice(None)] * axis, *known, *[None] * indices.rank])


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
    if len(amounts) != 2 * len(axes):
        raise ModelError(f"it has {len(amounts)} pads for {len(axes)} axes")
    pairs = dict(zip(axes, zip(amounts, amounts[len(axes) :])))
    return pad_or_crop(build, x, pairs, mode, value)
