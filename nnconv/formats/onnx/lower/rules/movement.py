"""Ops that copy elements."""

from __future__ import annotations

import numpy as np

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.onnx.file.types import may_be_empty
from nnconv.formats.onnx.lower.emitter import Emitter
from nnconv.formats.onnx.lower.lowering import RESPELLINGS, respells, spells
from nnconv.ir import Node, Shape, Size, Value
from nnconv.ir.sizes import at_most, is_fixed, is_static, static
from nnconv.limits import MAX_MADE_ELEMENTS
from nnconv.ops import Pads, Span
from nnconv.passes.general.legalize import expand
from nnconv.passes.general.prune import merge_reshapes
from nnconv.rewrite import Replacement

_FAR = 2**63 - 1


def _extra_ones(longer: Shape, shorter: Shape) -> list[int]:
    """The axes of size 1 without which one shape is the other, if there are such."""
    axes: list[int] = []
    for axis, size in enumerate(longer):
        if shorter[axis - len(axes) :][:1] != (size,):
            axes.append(axis)
    fits = len(longer) - len(axes) == len(shorter) and all(longer[axis] == 1 for axis in axes)
    return axes if fits else []


RESPELLINGS.append(merge_reshapes)  # respelt layers bring reshapes of their own


@spells(ops.Reshape)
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


@spells(ops.Transpose, ops.Concat, ops.Gather)
def same_attributes(out: Emitter, node: Node, *operands: Value, **attrs: object) -> Value:
    return out.node(node.op.name, *operands, **attrs)


@respells(ops.Split)
def free_split(split: Node, build: ops.Builder) -> Replacement:
    return None if is_static(split.attrs["sizes"]) else expand(split, build)


@spells(ops.Split)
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


@spells(ops.Slice)
def slice_(out: Emitter, node: Node, x: Value, spans: tuple[Span, ...]) -> Value:
    axes = [axis for axis, span in enumerate(spans) if span != (0, x.shape[axis], 1)]
    if not axes:
        return x
    starts, ends = ([_index(spans[axis][i], x.shape[axis]) for axis in axes] for i in (0, 1))
    steps = [spans[axis][2] for axis in axes]
    if out.opset < 10 and set(steps) == {1} and is_static(starts + ends):
        return out.node("Slice", x, starts=starts, ends=ends, axes=axes)
    out.require(10, "a slice with steps or computed ends")
    lists = [starts, ends, axes, steps][: 3 if set(steps) == {1} else 4]
    return out.node("Slice", x, *[out.sizes(sizes) for sizes in lists])  # type: ignore[arg-type]


@respells(ops.Pad)
def pad_by_copies(node: Node, build: ops.Builder) -> Replacement:
    (y,), pads, mode = node.inputs, node.attrs["pads"], node.attrs["mode"]
    is_long = any(at_most(size, pad) for size, pair in zip(y.shape, pads) for pad in pair if pad)
    if mode in ("constant", "edge") or (mode == "reflect" and not is_long):
        return None
    for axis, (size, (before, after)) in enumerate(zip(y.shape, pads)):
        if not (before or after):
            continue
        if is_fixed(size):
            if at_most(MAX_MADE_ELEMENTS + 1, before + size + after):
                raise UnsupportedError(f"its {mode} padding needs too many indices")
            y = build.Gather(y, np.pad(np.arange(size), (before, after), mode), axis=axis)
            continue
        edge = int(mode == "reflect")
        spans = [(before - 1 + edge, edge - 1, -1), (size - 1 - edge, size - 1 - edge - after, -1)]
        if mode == "wrap":
            spans = [(size - before, size, 1), (0, after, 1)]
        head, tail = ([build.slice(y, axis, *s)] if s[0] != s[1] else [] for s in spans)
        y = build.concat([*head, y, *tail], axis)
    return y


@spells(ops.Pad)
def pad(out: Emitter, node: Node, x: Value, pads: Pads, mode: str, value: float) -> Value:
    amounts = [pair[side] for side in (0, 1) for pair in pads]
    if out.opset < 11:
        return out.node(
            "Pad", x, pads=static(amounts, "the padding"), mode=mode, value=float(value)
        )
    fill = out.array(value, x.dtype) if value else None
    return out.node("Pad", x, out.sizes(amounts), fill, mode=mode)


@spells(ops.Expand, since=8)
def expand_(out: Emitter, node: Node, x: Value, shape: Shape) -> Value:
    return out.node("Expand", x, out.sizes([1 if a == b else b for a, b in zip(x.shape, shape)]))


@spells(ops.Tile)
def tile(out: Emitter, node: Node, x: Value, repeats: Shape) -> Value:
    return out.node("Tile", x, out.sizes(repeats))


@respells(ops.SpaceToDepth)
def channels_before_blocks(node: Node, build: ops.Builder) -> Replacement:
    return None if node.attrs["blocks_first"] else expand(node, build)


@spells(ops.SpaceToDepth)
@spells(ops.DepthToSpace, since=11)
def blocks(out: Emitter, node: Node, x: Value, block: int, blocks_first: bool) -> Value:
    return out.node(node.op.name, x, blocksize=block, mode=None if blocks_first else "CRD")
