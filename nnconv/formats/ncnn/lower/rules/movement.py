"""Layers that copy elements."""

from __future__ import annotations

from itertools import permutations
from typing import Any

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.backend.decompositions import pad_by_slices, stepped_slice
from nnconv.formats.backend.frames import MAX_RANK, framed, place
from nnconv.formats.backend.nets import same_elements
from nnconv.formats.ncnn.file.vocabulary import EXPRESSION_IDS, INT_RANGE, UNSET, Param
from nnconv.formats.ncnn.lower.net import Net, decomposes, expands_if, lowers
from nnconv.formats.ncnn.lower.releases import may_need, note_release
from nnconv.ir import Node, Shape, Size, Value
from nnconv.ops import Pads, Span
from nnconv.rewrite import Replacement
from nnconv.sizes import Expr, fixed, is_fixed, is_static, minimum, product, static

_PAD_MODES = {"constant": 0, "edge": 1, "reflect": 2}


lowers(ops.Identity, ops.Reshape)(same_elements)


def _runs(shape: Shape, perm: tuple[int, ...]) -> list[list[int]]:
    """The axes that stay neighbours through a transpose, in their new order."""
    sized = [axis for axis, size in enumerate(shape) if size != 1]
    runs: list[list[int]] = []
    for axis in filter(sized.__contains__, perm):
        if runs and sized.index(axis) == sized.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs


def permute(net: Net, blob: Value, perm: tuple[int, ...]) -> Value:
    if list(perm) == sorted(perm):
        return blob
    order_type = list(permutations(range(len(perm)))).index(perm)
    return net.layer("Permute", [blob], tuple(blob.shape[axis] for axis in perm), {0: order_type})


@lowers(ops.Transpose)
def transpose(net: Net, node: Node, x: Value, perm: tuple[int, ...]) -> Value:
    runs = _runs(x.shape, perm)
    if len(runs) <= 1:
        return net.blob(x)
    held, sizes = net.held(x) or (), [product(x.shape[axis] for axis in run) for run in runs]
    swaps_first_two = len(runs) == len(held) == 3 and runs[1] < runs[0] < runs[2]
    if swaps_first_two and is_static(sizes[:2]) and held[0] == sizes[0] * sizes[1]:
        return net.layer("ShuffleChannel", [net.blob(x)], params={0: fixed(sizes[1], "groups")})
    if len(runs) <= MAX_RANK:
        kinds = [next((run[0] for run in runs if axis in run), None) for axis in range(x.rank)]
        blob, frame = net.fitted(x, kinds=kinds)
        order = sorted(range(len(frame)), key=lambda i: perm.index(frame[i][0]) if frame[i] else -1)
        return permute(net, blob, tuple(order))
    # Too many axes for one Permute: bring one run forward at a time.
    blob, present = net.blob(x), sorted(runs)
    for done, run in enumerate(runs):
        if (at := present.index(run)) > done:
            parts = present[:done], present[done:at], [run], present[at + 1 :]
            shape = tuple(product(x.shape[axis] for r in part for axis in r) for part in parts)
            blob = permute(net, net.reshape(blob, shape), (0, 2, 1, 3))
            present.insert(done, present.pop(at))
    return blob


@lowers(ops.Concat)
def concat(net: Net, node: Node, *parts: Value, axis: int) -> Value:
    filled = [part for part in parts if part.shape[axis] != 0] or [parts[0]]
    frame = net.frame(filled[0], alone=[axis])
    blobs = [net.blob(part, framed(part.shape, frame)) for part in filled]
    if len(blobs) == 1:
        return blobs[0]
    return net.layer("Concat", blobs, framed(node.output.shape, frame), {0: place(axis, frame)})


@expands_if(ops.Split)
def is_partial_split(split: Node) -> bool:
    """An unused blob would pass for a model output."""
    sizes = split.attrs["sizes"]
    return not (is_static(sizes) and all(sizes) and all(value.uses for value in split.outputs))


@lowers(ops.Split)
def split(net: Net, node: Node, x: Value, axis: int, sizes: tuple[int, ...]) -> tuple[Value, ...]:
    blob, frame = net.fitted(x, alone=[axis])
    shapes = [framed(part.shape, frame) for part in node.outputs]
    params: dict[int, Param] = {0: sizes, 1: place(axis, frame)}
    return net.multi_layer("Slice", [blob], shapes, params)


def _relative(index: Size, size: Size) -> int | None:
    """The index as Crop takes it: from the start, or negative from the end."""
    return index if is_fixed(index) else offset if is_fixed(offset := index - size) else None


def _crop_end(stop: Size, size: Size) -> int | None:
    if stop == size:
        return UNSET
    for bound in stop.atom.args if isinstance(stop, Expr) and stop.atom else ():
        if is_fixed(bound) and minimum(bound, size) == stop:
            return min(bound, INT_RANGE[-1])  # Crop clamps it
    end = _relative(stop, size)
    return None if end == UNSET else end


def crop_blob(net: Net, blob: Value, spans: dict[int, Span]) -> Value:
    axes = list(spans)
    starts = [_relative(spans[axis][0], blob.shape[axis]) for axis in axes]
    ends = [_crop_end(spans[axis][1], blob.shape[axis]) for axis in axes]
    params: dict[int, Any] = {9: starts, 10: ends, 11: axes}
    expressions = net.expressions(blob)
    if None in starts or None in ends or UNSET in starts:
        lists: list[Any] = [*zip(*[span[:2] for span in spans.values()]), axes]
        try:
            params = dict(zip(EXPRESSION_IDS["Crop"], map(expressions.write, lists)))
        except UnsupportedError:
            if len(axes) == 1:
                raise
            for axis, span in spans.items():  # one axis at a time needs shorter expressions
                blob = crop_blob(net, blob, {axis: span})
            return blob
    lengths = {axis: ops.span_length(span) for axis, span in spans.items()}
    shape = tuple(lengths.get(axis, size) for axis, size in enumerate(blob.shape))
    return net.layer("Crop", expressions.blobs, shape, params)


@lowers(ops.Slice)
def crop(net: Net, node: Node, x: Value, spans: tuple[Span, ...]) -> Value:
    cut = [axis for axis, span in enumerate(spans) if span != (0, x.shape[axis], 1)]
    if not cut:
        return net.blob(x)
    blob, frame = net.fitted(x, alone=cut)
    if _is_flip(node):
        y = net.layer("Flip", [blob], params={0: [place(cut[0], frame)]})
        note_release(net.graph, y.producer)
        return y
    return crop_blob(net, blob, {place(axis, frame): spans[axis] for axis in cut})


def _is_flip(node: Node) -> bool:
    """Whether it only reverses one free axis. Old runtimes can do that to a fixed one alone."""
    axes = zip(node.attrs["spans"], node.inputs[0].shape)
    changed = [(span, size) for span, size in axes if span != (0, size, 1)]
    return [not is_fixed(size) and span == (size - 1, -1, -1) for span, size in changed] == [True]


@decomposes(ops.Slice)
def slice_with_steps(node: Node, build: ops.Builder) -> Replacement:
    can_flip = may_need(build.graph, "Flip")
    return None if can_flip and _is_flip(node) else stepped_slice(node, build, can_flip)


@decomposes(ops.Pad)
def pad_by_concat(node: Node, build: ops.Builder) -> Replacement:
    """Modes that Padding lacks join slices of the input to it."""
    (y,), mode = node.inputs, node.attrs["mode"]
    is_free = not all(map(is_static, node.attrs["pads"]))
    if mode in _PAD_MODES or (is_free and mode == "symmetric"):
        return None
    for axis, (before, after) in enumerate(node.attrs["pads"]):
        size = y.shape[axis]
        if is_fixed(size) and max(before, after) > size:
            raise UnsupportedError(f"its {mode} padding is wider than its input")
        y = pad_by_slices(build, y, axis, (before, after), mode)
    return build.Identity(y)


@lowers(ops.Pad)
def padding(net: Net, node: Node, x: Value, pads: Pads, mode: str, value: float) -> Value:
    pads = tuple((a, b) for a, b in (static(pair, "the padding") for pair in pads))
    axes = [axis for axis, pair in enumerate(pads) if any(pair)]
    if mode == "reflect" and any(
        is_fixed(size) and max(pair) >= size for size, pair in zip(x.shape, pads)
    ):
        raise UnsupportedError("its reflect padding is wider than its input")
    blob, shape = net.blob(x), x.shape
    while axes:
        # Padding is dependable on a blob's height and width, so each layer takes up to two axes.
        axis = axes.pop()
        is_last = product(shape[axis + 1 :]) == 1
        if is_last and axis:
            rows, columns = pads[axis - 1] if axes[-1:] == [axis - 1] else (0, 0), pads[axis]
            axes = [other for other in axes if other != axis - 1]
            grid = product(shape[: axis - 1]), shape[axis - 1], shape[axis]
            grown = [axis - 1, axis]
        else:
            rows, columns = pads[axis], (0, 0)
            grid = product(shape[:axis]), shape[axis], product(shape[axis + 1 :])
            grown = [axis]
        shape = tuple(n + sum(pads[i]) if i in grown else n for i, n in enumerate(shape))
        padded = (grid[0], grid[1] + sum(rows), grid[2] + sum(columns))
        params: dict[int, Param] = {0: rows[0], 1: rows[1], 2: columns[0], 3: columns[1]}
        params |= {4: _PAD_MODES[mode], 5: float(value)}
        blob = net.layer("Padding", [net.reshape(blob, grid)], padded, params)
    return blob


@lowers(ops.DepthToSpace, ops.SpaceToDepth)
def blocks(net: Net, node: Node, x: Value, block: int, blocks_first: bool) -> Value:
    kind = "PixelShuffle" if node.op is ops.DepthToSpace else "Reorg"
    blob = net.blob(x, x.shape[1:])
    return net.layer(kind, [blob], node.output.shape[1:], {0: block, 1: int(blocks_first)})
