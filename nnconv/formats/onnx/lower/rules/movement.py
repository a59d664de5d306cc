"""Ops that copy elements."""

from __future__ import annotations

from typing import Any

from nnconv import ops
from nnconv.formats.backend.decompositions import pad_by_gather, pad_by_slices
from nnconv.formats.onnx.file.types import may_be_empty
from nnconv.formats.onnx.lower.emitter import LOWERINGS, Emitter, decomposes, expands_if, lowers
from nnconv.ir import Node, Shape, Size, Value
from nnconv.ops import Pads, Span
from nnconv.passes.general.prune import merge_reshapes
from nnconv.rewrite import Replacement
from nnconv.sizes import at_most, is_fixed, is_static, static

_FAR = 2**63 - 1


def _extra_ones(longer: Shape, shorter: Shape) -> list[int]:
    """The axes of size 1 without which one shape is the other, if there are such."""
    axes: list[int] = []
    for axis, size in enumerate(longer):
        if shorter[axis - len(axes) :][:1] != (size,):
            axes.append(axis)
    fits = len(longer) - len(axes) == len(shorter) and all(longer[axis] == 1 for axis in axes)
    return axes if fits else []


LOWERINGS.rules.append(merge_reshapes)  # decomposed layers bring reshapes of their own


@lowers(ops.Reshape)
def reshape(out: Emitter, node: Node, x: Value, shape: Shape) -> Value:
    """0 copies a size and -1 infers one, so few shapes need to be computed."""
    if 0 in shape:
        out.require(14, "reshaping to an empty tensor")
        return out.node("Reshape", x, out.sizes(shape), allowzero=1)
    sizes: list[Size] = [
        0 if not is_fixed(size) and x.shape[axis : axis + 1] == (size,) else size
        for axis, size in enumerate(shape)
    ]
    free = [axis for axis, size in enumerate(sizes) if not is_fixed(size)]
    for op_type, longer, shorter in (("Unsqueeze", shape, x.shape), ("Squeeze", x.shape, shape)):
        if free and (axes := _extra_ones(longer, shorter)):
            if out.opset < 13:
                return out.node(op_type, x, axes=axes)
            return out.node(op_type, x, out.sizes(axes))
    if any(map(may_be_empty, shape)):  # a computed 0 would copy, and beside a 0, -1 is ambiguous
        empty = [axis for axis, size in enumerate(shape) if may_be_empty(size)]
        if out.opset >= 14 and free:
            return out.node("Reshape", x, out.sizes(shape), allowzero=1)
        free = [axis for axis in empty if axis in free and len(empty) == 1]
    if free:
        sizes[max(free, key=lambda axis: len(str(sizes[axis])))] = -1
    return out.node("Reshape", x, out.sizes(sizes))


@lowers(ops.Transpose, ops.Concat, ops.Gather)
def same_attributes(out: Emitter, node: Node, *operands: Value, **attrs: object) -> Value:
    return out.node(node.op.name, *operands, **attrs)


@expands_if(ops.Split)
def has_free_sizes(split: Node) -> bool:
    return not is_static(split.attrs["sizes"])


@lowers(ops.Split)
def split(out: Emitter, node: Node, x: Value, axis: int, sizes: Shape) -> tuple[Value, ...]:
    if out.opset < 13:
        return out.multi_node("Split", len(sizes), x, axis=axis, split=sizes)
    return out.multi_node("Split", len(sizes), x, out.sizes(sizes), axis=axis)


def _index(index: Size, size: Size) -> Size:
    """As Slice takes it: from the end where that makes it a number."""
    if index == -1:
        return -_FAR
    if is_fixed(index) or not is_fixed(index - size):
        return index
    return _FAR if index == size else index - size


@lowers(ops.Slice)
def slice_(out: Emitter, node: Node, x: Value, spans: tuple[Span, ...]) -> Value:
    axes = [axis for axis, span in enumerate(spans) if span != (0, x.shape[axis], 1)]
    if not axes:
        return x
    starts, ends = ([_index(spans[axis][i], x.shape[axis]) for axis in axes] for i in (0, 1))
    steps = [spans[axis][2] for axis in axes]
    if out.opset < 10 and set(steps) == {1} and is_static(starts + ends):
        return out.node("Slice", x, starts=starts, ends=ends, axes=axes)
    out.require(10, "a slice with steps or computed ends")
    lists: list[Any] = [starts, ends, axes] if set(steps) == {1} else [starts, ends, axes, steps]
    return out.node("Slice", x, *map(out.sizes, lists))


@decomposes(ops.Pad)
def pad_by_copies(node: Node, build: ops.Builder) -> Replacement:
    (y,), pads, mode = node.inputs, node.attrs["pads"], node.attrs["mode"]
    is_long = any(at_most(size, pad) for size, pair in zip(y.shape, pads) for pad in pair if pad)
    if mode in ("constant", "edge") or (mode == "reflect" and not is_long):
        return None
    for axis, pair in enumerate(pads):
        if any(pair):
            pad_axis = pad_by_gather if is_fixed(y.shape[axis]) else pad_by_slices
            y = pad_axis(build, y, axis, pair, mode)
    return y


@lowers(ops.Pad)
def pad(out: Emitter, node: Node, x: Value, pads: Pads, mode: str, value: float) -> Value:
    amounts = [pair[side] for side in (0, 1) for pair in pads]
    if out.opset < 11:
        return out.node(
            "Pad", x, pads=static(amounts, "the padding"), mode=mode, value=float(value)
        )
    fill = out.array(value, x.dtype) if value else None
    return out.node("Pad", x, out.sizes(amounts), fill, mode=mode)


@lowers(ops.Expand, since=8)
def expand_(out: Emitter, node: Node, x: Value, shape: Shape) -> Value:
    return out.node("Expand", x, out.sizes([1 if a == b else b for a, b in zip(x.shape, shape)]))


@lowers(ops.Tile)
def tile(out: Emitter, node: Node, x: Value, repeats: Shape) -> Value:
    return out.node("Tile", x, out.sizes(repeats))


@expands_if(ops.SpaceToDepth)
def has_channels_before_blocks(node: Node) -> bool:
    return not node.attrs["blocks_first"]


@lowers(ops.SpaceToDepth)
@lowers(ops.DepthToSpace, since=11)
def blocks(out: Emitter, node: Node, x: Value, block: int, blocks_first: bool) -> Value:
    return out.node(node.op.name, x, blocksize=block, mode=None if blocks_first else "CRD")
