"""Repeating, by fixed and by free counts."""

from __future__ import annotations

from functools import reduce
from math import isfinite, prod

from nnconv import ops
from nnconv.formats.backend.frames import MAX_RANK, framed
from nnconv.formats.ncnn.lower.net import Net, decomposes, lowers
from nnconv.formats.ncnn.lower.pasts import past_lengths
from nnconv.ir import FLOAT32, Node, Shape, Size, Value
from nnconv.rewrite import Replacement
from nnconv.sizes import Atom, Expr, fixed, is_fixed, is_static, of_atom, product, upper_bound

_NEAREST = 1


def _stretch(net: Net, x: Value, shape: Shape, tiles: bool) -> Value:
    """Tile's counts are fixed, but Interp can stretch one row to any height.

    An axis of a free size that is broadcast has one row or all of them, and Interp does both.
    """
    blob = net.blob(x)
    for axis in reversed(range(x.rank)):
        old, new = x.shape[axis], shape[axis]
        if old == new or (not tiles and ops.is_never_repeated(old, new)):
            continue
        outer, row = product(x.shape[:axis]), product(shape[axis + 1 :])
        if tiles:
            old, new, row = 1, new // old, old * row
        expressions = net.expressions(net.reshape(blob, (outer, old, row)))
        sizes = expressions.write([row, new])
        blob = net.layer("Interp", expressions.blobs, (outer, new, row), {0: _NEAREST, 9: sizes})
    return blob


@lowers(ops.Expand, ops.Tile)
def tile(net: Net, node: Node, x: Value, **attrs: Shape) -> Value:
    shape = node.output.shape
    repeats = [new // old for old, new in zip(x.shape, shape)]
    if not is_static(repeats):
        return _stretch(net, x, shape, tiles=node.op is ops.Tile)
    if prod(repeats) == 1:
        return net.blob(x)
    blob, frame = net.fitted(x, alone=[axis for axis, n in enumerate(repeats) if n != 1])
    counts = [prod(repeats[axis] for axis in group) for group in frame]
    if len(frame) == MAX_RANK and counts[0] == 1 != counts[1]:
        # Old runtimes repeat nothing if asked for the depth without the channels.
        if prod(counts[2:]) > 1:
            planes = (*blob.shape[:2], *framed(shape, frame[2:]))
            blob = net.layer("Tile", [blob], planes, {2: [1, 1, *counts[2:]]})
        frame, counts = [*frame[:2], frame[2] + frame[3]], [1, counts[1], 1]
        blob = net.reshape(blob, (*blob.shape[:2], product(blob.shape[2:])))
    return net.layer("Tile", [blob], framed(shape, frame), {2: counts})


def _pad_and_crop(
    build: ops.Builder, x: Value, axis: int, side: int, amount: Size, mode: str
) -> Value:
    """Pads the start (side 0) or the end of an axis by the most that the amount can be."""
    if amount == 0:
        return x
    most = upper_bound(amount)
    if not isfinite(most):
        most = fixed(amount, "the padding")
    most, size = int(most), x.shape[axis]

    def padded(y: Value, side: int, mode: str) -> Value:
        pair = ops.replaced((0, 0), side, most)
        return build.Pad(y, pads=ops.replaced(((0, 0),) * y.rank, axis, pair), mode=mode)

    if is_fixed(amount):
        return padded(x, side, mode)
    # Zeros on the far side give a short axis enough cells to mirror.
    y = padded(padded(x, 1 - side, "constant"), side, mode)
    start = most if side else most - amount
    return build.slice(y, axis, start, start + size + amount)


@decomposes(ops.Pad)
def pad_by_free_amounts(node: Node, build: ops.Builder) -> Replacement:
    """Padding's amounts are fixed, so join filled blocks, one cell too thick lest they be empty."""
    (y,), pads = node.inputs, node.attrs["pads"]
    if all(map(is_static, pads)) or node.attrs["mode"] == "wrap":
        return None
    for axis, pair in enumerate(pads):
        if node.attrs["mode"] != "constant":
            for side in (1, 0):
                y = _pad_and_crop(build, y, axis, side, pair[side], node.attrs["mode"])
        elif any(amount != 0 for amount in pair):
            before, after = (
                build.full(ops.replaced(y.shape, axis, amount + 1), node.attrs["value"], y.dtype)
                for amount in pair
            )
            y = build.concat([before, y, after], axis)
            y = build.slice(y, axis, 1, y.shape[axis] - 1)
    return y


@decomposes(ops.Concat)
def join_to_an_empty_block(node: Node, build: ops.Builder) -> Replacement:
    """A mask may start with a filled block as long as the past. Make it one cell too thick."""
    (block, *rest), axis = node.inputs, node.attrs["axis"]
    if block.op is not ops.Expand or block.shape[axis] not in past_lengths(build.graph):
        return None
    (filling,) = block.producer.inputs
    if product(filling.shape) != 1:
        return None
    thicker = build.broadcast_to(filling, ops.replaced(block.shape, axis, block.shape[axis] + 1))
    y = build.concat([thicker, *rest], axis)
    return build.slice(y, axis, 1, y.shape[axis])


def _counted(build: ops.Builder, size: Size) -> Value:
    """No layer puts a size into a blob, so add up that many ones."""
    if not isinstance(size, Expr):
        return build.constant([size], FLOAT32)

    def count(atom: Atom) -> Value:
        if atom.args:
            combine = {"//": build.FloorDiv, "min": build.Min, "max": build.Max}[atom.kind]
            return reduce(combine, [_counted(build, arg) for arg in atom.args])
        if of_atom(atom) in past_lengths(build.graph):  # no blob can be that short
            return build.Sub(build.reduce("sum", build.full([of_atom(atom) + 1], 1), [0]), 1)
        return build.reduce("sum", build.full([of_atom(atom)], 1), [0])

    terms = [
        reduce(build.Mul, map(count, factors), _counted(build, k))
        for factors, k in size.ordered_terms()
    ]
    return reduce(build.Add, terms)


@decomposes(ops.Sizes)
def sizes_as_data(node: Node, build: ops.Builder) -> Replacement:
    numbers = [build.Div(_counted(build, r.top), r.bottom) for r in node.attrs["elements"]]
    return build.cast(build.reshape(build.concat(numbers, 0), node.output.shape), node.output.dtype)
