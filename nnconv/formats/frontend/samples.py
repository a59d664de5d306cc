"""Follows a free batch size through core ops, to show that each sample is computed on its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from nnconv import ops
from nnconv.errors import EditError
from nnconv.ir import Graph, Node, Shape, Size, Trait, Value
from nnconv.sizes import evaluate, free, leaves, product

BATCH = free("\0batch")
"""No model has a size of this name."""

_ALONG_LAST_AXIS = (ops.Dense, ops.Gemm, ops.LayerNorm, ops.RMSNorm)
_EACH_CHANNEL = (ops.MaxPool, ops.AveragePool, ops.GlobalPool, ops.Resize)
_EACH_ROW = (ops.GroupNorm, ops.LRN, ops.Multinomial)


class BatchError(EditError):
    """The model does not hold for another batch size."""

    def __init__(self, node: Node, reason: str) -> None:
        kind = node.origins[0].kind if node.origins else node.op.name
        super().__init__(f"the batch size cannot change: layer {node.name!r} ({kind}) {reason}")
        self.op = node.op


class MixedError(BatchError):
    """A layer works along the axis, as it would along time."""

    def __init__(self, node: Node) -> None:
        super().__init__(node, "works along the batch axis, so it would mix the samples")


class UnknownError(BatchError):
    """Nothing shows that samples mix, and nothing that they stay apart."""

    is_in_doubt = False
    """Whether the model held one batch size in its constants, whatever it declares."""

    def __init__(self, node: Node) -> None:
        super().__init__(node, "is not known to keep the samples apart")


def lost(node: Node) -> BatchError:
    return BatchError(node, "has a shape that does not follow the batch")


class Place(NamedTuple):
    """A tensor's `axis` holds `runs` times over an equal share of each sample, in their order."""

    axis: int
    runs: Size = 1


def has_batch(size: Size) -> bool:
    return any(atom == BATCH.atom for atom in leaves(size))


def at_batch(size: Size, batch: Size) -> Size:
    return evaluate(size, {str(BATCH): batch})


def divides(part: Size, whole: Size) -> bool:
    return part != 0 and whole // part * part == whole


def runs_after_reshape(x: Shape, place: Place, shape: Shape, axis: int) -> Size | None:
    """None if the samples do not lie along that axis. `shape` is for a batch of 1."""
    before, outside = product(x[: place.axis]) * place.runs, product(shape[:axis])
    fits = divides(outside, before) and divides(before // outside, shape[axis])
    return before // outside if fits else None


class Samples:
    """Where each tensor of a graph that was lifted with the size BATCH holds the samples."""

    def __init__(self) -> None:
        self.places: dict[Value, Place | None] = {}
        """None for a tensor that is the same whatever the batch."""

    def place(self, value: Value) -> Place | None:
        """Raises a BatchError unless all that leads to the value keeps the samples apart."""
        pending = [value]
        while pending:
            if (last := pending.pop()) in self.places:
                continue
            node = last.producer
            if missing := [x for x in node.inputs if x not in self.places]:
                pending += [last, *missing]
            else:
                self.places[last] = self._follow(node, last)
        return self.places[value]

    def check_outputs(self, graph: Graph) -> None:
        """Each must be the results of single runs, side by side."""
        for value in graph.outputs:
            place = None if value.op is ops.Sizes else self.place(value)
            if place and value.shape[place.axis] != BATCH and place != Place(0):
                raise BatchError(value.producer, "would merge the samples into one axis with more")

    def _follow(self, node: Node, result: Value) -> Place | None:
        placed = [(i, own) for i, x in enumerate(node.inputs) if (own := self.places[x])]
        if node.op is ops.Sizes and any(has_batch(ratio.top) for ratio in node.attrs["elements"]):
            raise BatchError(node, "gives the batch size, which the model then computes with")
        if node.op.domain and placed:
            raise UnknownError(node)
        shape = () if node.op.domain else result.type.shape or ()
        axes = [axis for axis, size in enumerate(shape) if has_batch(size)]
        if node.op is ops.Slice and any(has_batch(span[0]) for span in node.attrs["spans"]):
            raise MixedError(node)
        if not placed and not axes:
            return None
        if node.op is ops.Range:
            raise UnknownError(node)
        place = None
        single = tuple(at_batch(size, 1) for size in shape)
        if node.op is ops.Reshape and placed and axes:
            runs = runs_after_reshape(node.inputs[0].shape, placed[0][1], single, axes[0])
            place = None if runs is None else Place(axes[0], runs)
        elif node.op is not ops.Reshape and placed:
            place = self._carried(node, result, placed)
        elif node.op in (ops.Input, ops.Expand, ops.Tile) or Trait.RANDOM in node.op.traits:
            place = Place(axes[0])
        if place is None or axes != [place.axis] or shape[axes[0]] != single[axes[0]] * BATCH:
            raise lost(node)
        return place

    def _carried(self, node: Node, result: Value, placed: list[tuple[int, Place]]) -> Place:
        found = set()
        for position, (axis, runs) in placed:
            if (new := _result_axes(node, position)[axis]) is None:
                raise MixedError(node)
            found.add((Place(new, runs), node.inputs[position].shape[axis]))
        (place, size), *others = found
        if len({own.axis for own, _ in found}) > 1:
            raise MixedError(node)
        if others or result.shape[place.axis] != size:
            raise lost(node)
        broadcasts = node.op not in (ops.Concat, ops.GridSample, ops.Recurrent, ops.WeightedSum)
        for position, x in enumerate(node.inputs):
            pairs = () if self.places[x] else zip(_result_axes(node, position), x.shape)
            if any(axis == place.axis and (own != 1 or not broadcasts) for axis, own in pairs):
                raise lost(node)
        return place


def _result_axes(node: Node, position: int) -> Sequence[int | None]:
    """The result's axis for each axis of an operand; None if the op works along it."""
    op, attrs, x, rank = node.op, node.attrs, node.inputs[position], node.output.rank
    aligned = range(rank - x.rank, rank)

    def leading(count: int) -> list[int | None]:
        return [axis if axis < count else None for axis in range(x.rank)]

    if Trait.ELEMENTWISE in op.traits or op is ops.WeightedSum:
        return aligned
    if op is ops.Transpose:
        return ops.inverse(attrs["perm"])
    if op is ops.Gather:
        axis = attrs["axis"]
        if position:
            return range(axis, axis + x.rank)
        return [*range(axis), None, *aligned[axis + 1 :]]
    if op is ops.MatMul:
        return [*aligned[:-2], None, rank - 1] if position else [*aligned[:-1], None]
    if op is ops.RotaryEmbedding:
        return [*aligned[:-1], None]
    if op is ops.Attention:
        return [*aligned[:-2], None, None] if position in (1, 2) else [*aligned[:-1], None]
    if op is ops.MultiHeadAttention:
        return leading(position < 3 or x.rank == 4)
    if op is ops.Recurrent:
        return leading(("x", "", "", "", *attrs["extras"])[position] in ("x", "h", "c", "mask"))
    if op is ops.GridSample:
        return leading(1)
    if position and op is not ops.Concat:
        return leading(0)
    if Trait.ANY_LAYOUT in op.traits:
        return [None if _works_along(node, axis) else axis for axis in aligned]
    if op in _ALONG_LAST_AXIS:
        return leading(x.rank - 1)
    if op in _EACH_CHANNEL:
        return leading(2)
    if op in _EACH_ROW or Trait.IMAGE in op.traits:
        return leading(1)
    raise UnknownError(node)


def _works_along(node: Node, axis: int) -> bool:
    attrs = node.attrs
    if node.op is ops.Slice:
        return bool(attrs["spans"][axis] != (0, node.inputs[0].shape[axis], 1))
    if node.op is ops.Pad:
        return tuple(attrs["pads"][axis]) != (0, 0)
    if node.op is ops.Tile:
        return bool(attrs["repeats"][axis] != 1)
    return axis == attrs.get("axis") or axis in attrs.get("axes", ())
