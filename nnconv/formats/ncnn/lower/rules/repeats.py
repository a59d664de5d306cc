"""Repeating, by fixed and by free counts."""

from __future__ import annotations

from functools import reduce
from math import prod

from nnconv import ops
from nnconv.formats.backend.frames import MAX_RANK, framed
from nnconv.formats.ncnn.lower.net import Net, decomposes, lowers
from nnconv.formats.ncnn.lower.pasts import past_lengths
from nnconv.ir import FLOAT32, Node, Shape, Size, Value
from nnconv.rewrite import Replacement
from nnconv.sizes import Atom, Expr, fixed, is_static, of_atom, product

_NEAREST = 1


def _stretch(net: Net, x: Value, shape: Shape) -> Value:
    """Tile's counts are fixed, but Interp can stretch one row to any height."""
    blob = net.blob(x)
    for axis in reversed(range(x.rank)):
        old, new = x.shape[axis], shape[axis]
        if old == new:
            continue
        if new // old * old != new:
            fixed(old, "a size that may be broadcast")
        outer, row = product(x.shape[:axis]), old * product(shape[axis + 1 :])
        expressions = net.expressions(net.reshape(blob, (outer, 1, row)))
        sizes = expressions.write([row, new // old])
        blob = net.layer(
            "Interp", expressions.blobs, (outer, new // old, row), {0: _NEAREST, 9: sizes}
        )
    return blob


@lowers(ops.Expand, ops.Tile)
def tile(net: Net, node: Node, x: Value, **attrs: Shape) -> Value:
    shape = node.output.shape
    repeats = [new // old for old, new in zip(x.shape, shape)]
    if not is_static(repeats):
        return _stretch(net, x, shape)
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


@decomposes(ops.Pad)
def pad_by_free_amounts(node: Node, build: ops.Builder) -> Replacement:
    """Padding's amounts are fixed, so join filled blocks, one cell too thick lest they be empty."""
    (y,), pads = node.inputs, node.attrs["pads"]
    if node.attrs["mode"] != "constant" or all(map(is_static, pads)):
        return None
    for axis, pair in enumerate(pads):
        if any(amount != 0 for amount in pair):
            before, after = (
                build.full(ops.replaced(y.shape, axis, amount + 1), node.attrs["value"], y.dtype)
                for amount in pair
            )
            y = build.concat([before, y, after], axis)
            y = build.slice(y, axis, 1, y.shape[axis] - 1)
    return y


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
