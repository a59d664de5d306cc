"""Finds where an exporter wrote the batch size of its example into an ONNX model, and frees it.

Each mend leaves the model as it was at that size, and is a guess about the others, which `Samples`
then has to prove.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import networkx
import numpy as np

from nnconv import ops, rewrite
from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.frontend.samples import (
    BATCH,
    MixedError,
    Place,
    Samples,
    UnknownError,
    at_batch,
    has_batch,
    lost,
    runs_after_reshape,
)
from nnconv.formats.onnx.editing.mends import Mend, Mender
from nnconv.formats.onnx.lift.context import computed_dtype
from nnconv.formats.onnx.lift.lifting import node_lifter
from nnconv.formats.onnx.passthrough.inference import output_types
from nnconv.ir import Graph, Node, Shape, Size, Type, Value
from nnconv.ops.known import elements_of
from nnconv.ops.movement import replaced
from nnconv.sizes import fixed, is_fixed, is_static, product

_BROADCASTING = (
    *("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Sum", "Mean", "Where", "And", "Or", "Xor"),
    *("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual", "MatMul"),
)
_RECURRENT = ("RNN", "GRU", "LSTM")
_ALONG_ONE_AXIS = {"TopK": -1, "GatherElements": 0, "ScatterElements": 0}
"""With the default of their `axis`. Lifted to flat indices, the last two would hide the batch."""
_OF_IMAGES = ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "Resize", "Upsample")
_OF_TABLES = [
    f"ai.onnx.ml.{name}"
    for name in (
        *("LinearClassifier", "SVMClassifier", "SVMRegressor", "TreeEnsembleClassifier"),
        *("TreeEnsembleRegressor", "TreeEnsemble", "Imputer", "LabelEncoder", "ZipMap"),
    )
]
_FAR_END = 10**9
_FIRST_OPSET_WITH_RANGE = 11


def needed_mends(graph: Graph, traced: int) -> list[Mend]:
    """For a graph whose inputs have the size BATCH where they had `traced`."""
    walk = _Walk(graph, traced)
    try:
        walk.samples.check_outputs(rewrite.lift(graph, None, walk.lift_node))
    except UnknownError as error:
        error.is_in_doubt = bool(walk.mends)
        raise
    return walk.mends


class _Walk:
    """Lifts each node as it will be once it is mended."""

    def __init__(self, graph: Graph, traced: int) -> None:
        self.model, self.traced = graph.info.detail, traced
        self.plainly = node_lifter(self.model, None)
        self.samples = Samples()
        self.mends: list[Mend] = []

    def lift_node(
        self, node: Node, counterpart: Callable[[Value], Value], build: ops.Builder
    ) -> Sequence[Value | None]:
        operands = [_as_computed(counterpart(value), build) for value in node.inputs]
        try:
            results = self._mended(node, operands, build)
        except UnsupportedError:
            results = None
        except ModelError as error:
            raise lost(node) from error
        if results is None:
            results = self._unlifted(node, operands, build)
        for value in results:  # a runtime may also compute those that nothing reads
            if value is not None:
                self._place(value)
        return results

    def _place(self, value: Value) -> Place | None:
        """The batch size is harmless as long as it only gives shapes."""
        return None if value.op is ops.Sizes else self.samples.place(value)

    def _mended(
        self, node: Node, operands: list[Value], build: ops.Builder
    ) -> Sequence[Value | None] | None:
        kind, places = node.op.name, [*map(self._place, operands)]
        if not all(map(_is_known, operands)):
            return None
        if kind == "Expand":
            self._expand(node, operands, build)
        elif any(places):
            if kind == "Reshape" and places[0] and (y := self._reshape(node, operands, build)):
                return [y]
            if kind in ("Gather", "GatherND") and (y := self._look_up(node, operands, build)):
                return [y]
            if kind == "ScatterND" and places[0]:
                return self._scatter(node, operands, places[0], build)
            if kind == "If" and operands[0].scalar is None:
                return self._either_branch(node, operands, build)
            if kind == "Resize" and places[0]:
                self._scale_sizes(node, operands, places[0], build)
            if kind == "Slice":
                _open_far_ends(operands, build)
            for position, axis, share in _shares(node, operands, places):
                is_repeated = self._repeat(node, operands, position, axis, share, build)
                if kind in _RECURRENT and not is_repeated:
                    raise lost(node)  # the rule would drop a state of zeros, whatever its shape
            if kind in _ALONG_ONE_AXIS and places[0]:
                return None
        return self.plainly(node, dict(zip(node.inputs, operands)).__getitem__, build)

    def _either_branch(
        self, node: Node, operands: list[Value], build: ops.Builder
    ) -> Sequence[Value]:
        if self.samples.place(operands[0]):
            raise MixedError(node)
        outcomes = []
        for choice in (True, False):
            known = dict(zip(node.inputs, operands)) | {node.inputs[0]: build.constant(choice)}
            try:
                results = self.plainly(node, known.__getitem__, build) or ()
            except ModelError as error:  # it may never be taken at these sizes
                raise UnknownError(node) from error
            outcomes.append([(y.type, self.samples.place(y)) for y in results if y is not None])
        if outcomes[0] != outcomes[1]:
            raise UnknownError(node)
        return self._stand_in(node, operands, outcomes[0], build)

    def _stand_in(
        self,
        node: Node,
        operands: list[Value],
        results: list[tuple[Type, Place | None]],
        build: ops.Builder,
    ) -> Sequence[Value]:
        """For a node whose results are known without core ops."""
        types = [type for type, _ in results]
        outputs = build.graph.add(node.op, operands, node.attrs, types, node.origins).outputs
        self.samples.places |= {value: place for value, (_, place) in zip(outputs, results)}
        return outputs

    def _unlifted(self, node: Node, operands: list[Value], build: ops.Builder) -> Sequence[Value]:
        kind, places = node.op.name, [*map(self._place, operands)]
        counts = [ops.sizes_of(value) or () for value in operands if value.op is ops.Sizes]
        if any(has_batch(size) for sizes in counts for size in sizes) and kind != "Resize":
            raise UnknownError(node)
        types = output_types(self.model, node, operands)
        place = next(filter(None, places), None)
        if place == Place(0) and kind in _OF_TABLES:
            # They have a row for each of their input's, which a ZipMap has in no tensor.
            rows = operands[0].shape[:1]
            outcomes = [
                (Type(dtype, shape and rows + shape[1:]), place if shape else None)
                for dtype, shape in types
            ]
            if kind == "ai.onnx.ml.ZipMap" or all(own for _, own in outcomes):
                return self._stand_in(node, operands, outcomes, build)
        if place:
            self._check_unlifted(node, operands, places, place)
            if not all(shape and len(shape) == operands[0].rank for _, shape in types):
                raise UnknownError(node)
            size = operands[0].shape[place.axis]
            types = [Type(dtype, replaced(shape or (), place.axis, size)) for dtype, shape in types]
        return self._stand_in(node, operands, [(type, place) for type in types], build)

    def _check_unlifted(
        self, node: Node, operands: list[Value], places: list[Place | None], place: Place
    ) -> None:
        kind = node.op.name
        if kind in _ALONG_ONE_AXIS and places[0]:
            if node.attrs.get("axis", _ALONG_ONE_AXIS[kind]) % operands[0].rank == place.axis:
                raise MixedError(node)
            data = operands[:1] if kind == "TopK" else operands
            if len({(own, x.shape[place.axis]) for x, own in zip(data, places)}) > 1:
                raise lost(node)
        elif kind not in _OF_IMAGES or place.axis or any(places[1:]) or len(node.outputs) > 1:
            raise UnknownError(node)
        elif kind in ("Resize", "Upsample"):
            last = operands[-1]
            is_scaled = last.dtype.kind == "f"
            given = elements_of(last) if is_scaled else ops.sizes_of(last)
            kept = 1 if is_scaled else operands[0].shape[0]
            if given is None or list(given)[:1] != [kept] or "axes" in node.attrs:
                raise UnknownError(node)

    def _reshape(self, node: Node, operands: list[Value], build: ops.Builder) -> Value | None:
        x, place = operands[0], self.samples.place(operands[0])
        if len(operands) != 2 or (given := ops.sizes_of(operands[1])) is None:
            return None
        assert place is not None
        can_copy = not node.attrs.get("allowzero")
        if given.count(-1) > 1 or 0 in given[x.rank :]:
            return None
        sizes = [x.shape[i] if size == 0 and can_copy else size for i, size in enumerate(given)]
        was = [at_batch(size, self.traced) for size in sizes]
        total, named = at_batch(product(x.shape), self.traced), product(n for n in was if n != -1)
        if named == 0:
            return None
        was = [total // named if size == -1 else size for size in was]
        if is_static([total, *was]) and product(was) != total:
            return None
        if not (axes := self._axes_for_batch(x, place, was, given)):
            return None
        axis = next((i for i, size in enumerate(sizes) if has_batch(size)), axes[0])
        shape = replaced(tuple(was), axis, was[axis] // self.traced * BATCH)
        if any(map(has_batch, sizes)):
            if not all(size in (-1, own) for size, own in zip(sizes, shape)):
                return None
        elif given[axis] != -1:
            copies = can_copy and x.shape[axis : axis + 1] == shape[axis : axis + 1]
            numbers = [own if size == -1 and not copies else size for size, own in zip(given, was)]
            numbers[axis] = 0 if copies else -1
            if is_static(numbers):
                self.mends.append(partial(Mender.set_sizes, node=node, sizes=numbers))
            elif given[axis] != 0:
                self.mends.append(partial(Mender.scale_size, node=node, axis=axis, rank=len(was)))
            else:
                return None
        return build.reshape(x, shape)

    def _axes_for_batch(
        self, x: Value, place: Place, was: list[Size], given: list[Size]
    ) -> list[int]:
        """Those of a reshape's result that the samples could lie along, the likeliest first."""
        last, axes = len(was) - 1, []
        for axis, size in enumerate(was):
            single = replaced(tuple(was), axis, size // self.traced)
            fits = single[axis] * self.traced == size
            if fits and runs_after_reshape(x.shape, place, single, axis) is not None:
                axes.append(axis)
        if own := [axis for axis in axes if was[axis] == self.traced]:
            return sorted(own, key=lambda axis: given[axis] != -1 or axis == last)
        # As attention does: (time * batch, width), but (time, batch * heads, width).
        return sorted(axes, key=lambda axis: (axis == last, given[axis] != -1, -axis))

    def _expand(self, node: Node, operands: list[Value], build: ops.Builder) -> None:
        if place := self._place(operands[0]):
            self._scale_sizes(node, operands, place, build)
        for back, size in enumerate((ops.sizes_of(operands[1]) or [])[::-1], 1):
            if has_batch(size) and operands[0].shape[-back:][:1] not in [(), (1,), (size,)]:
                axis = operands[0].rank - back
                if axis >= 0 and not self._repeat(
                    node, operands, 0, axis, at_batch(size, 1), build
                ):
                    raise lost(node)

    def _look_up(self, node: Node, operands: list[Value], build: ops.Builder) -> Value | None:
        x, indices = operands[:2]
        if not self._free_row_numbers(node, operands):
            return None
        rows, depth = _rows_and_depth(node, indices)
        type = Type(x.dtype, (BATCH, *rows[1:], *x.shape[depth:]))
        return self._stand_in(node, operands, [(type, Place(0))], build)[0]

    def _scatter(
        self, node: Node, operands: list[Value], place: Place, build: ops.Builder
    ) -> Sequence[Value]:
        x, indices = operands[:2]
        rows, depth = _rows_and_depth(node, indices)
        size = x.shape[place.axis]
        if place.axis >= depth and not self.samples.place(indices):
            axis = place.axis - depth + len(rows)
        elif self._free_row_numbers(node, operands):
            axis, size = 0, BATCH
        else:
            raise UnknownError(node)
        self._repeat(node, operands, 2, axis, at_batch(size, 1), build)
        updates = operands[2]
        if self.samples.place(updates) != (axis, place.runs) or updates.shape[axis] != size:
            raise lost(node)
        return self._stand_in(node, operands, [(x.type, place)], build)

    def _free_row_numbers(self, node: Node, operands: list[Value]) -> bool:
        """Mend x[arange(batch), ...], whose indices were stored since the batch was fixed."""
        x, (rows, depth) = operands[0], _rows_and_depth(node, operands[1])
        is_plain = not node.attrs.get("axis") and not node.attrs.get("batch_dims")
        has_range = self.model.opsets.get("", 0) >= _FIRST_OPSET_WITH_RANGE
        if not (
            is_plain and has_range and self._place(x) == Place(0) and rows[:1] == (self.traced,)
        ):
            return False
        indices, share = elements_of(operands[1]), at_batch(x.shape[0], 1)
        if indices is None or not indices.size or indices.dtype != np.int64 or not is_fixed(share):
            return False
        step = np.array([share] + [0] * (depth - 1))
        first, *others = [row - number * step for number, row in enumerate(indices)]
        leading = np.reshape(first, (-1, depth))[:, 0]
        if (
            leading.min() < 0
            or leading.max() >= share
            or any((row != first).any() for row in others)
        ):
            return False
        self.mends.append(partial(Mender.offset_indices, node=node, first=indices[:1], step=step))
        return True

    def _scale_sizes(
        self, node: Node, operands: list[Value], place: Place, build: ops.Builder
    ) -> None:
        x, sizes = operands[0], ops.sizes_of(operands[-1])
        if not sizes or operands[-1].dtype.kind != "i":
            return
        axes = [axis % x.rank for axis in node.attrs.get("axes", ())]
        axes = axes or list(range(x.rank - len(sizes), x.rank))
        if place.axis not in axes:
            return
        size, index = x.shape[place.axis], axes.index(place.axis)
        is_broadcast = node.op.name == "Expand" and sizes[index] == 1
        if sizes[index] == at_batch(size, self.traced) and not is_broadcast:
            ratios = [*map(ops.Ratio, replaced(tuple(sizes), index, size))]
            operands[-1] = ops.tensor_of(build, np.array(ratios, object), operands[-1].dtype)
            self.mends.append(partial(Mender.scale_size, node=node, axis=index, rank=len(sizes)))

    def _repeat(
        self,
        node: Node,
        operands: list[Value],
        position: int,
        axis: int,
        share: Size,
        build: ops.Builder,
    ) -> bool:
        """Give every sample a constant, such as an initial state, that each traced one has."""
        x = operands[position]
        if not 0 <= axis < x.rank or x.shape[axis] != share * self.traced:
            return False
        if _reads_input(build.graph, x):
            return False
        if self.traced > 1:
            if (elements := elements_of(x)) is None:
                return False
            first, *others = np.split(elements, self.traced, axis)
            if not all(np.array_equal(first, other) for other in others):
                return False
        repeats = replaced((1,) * x.rank, axis, BATCH)
        operands[position] = build.Tile(build.slice(x, axis, 0, share), repeats=repeats)
        details: dict[str, Any] = {"position": position, "axis": axis, "rank": x.rank}
        self.mends.append(partial(Mender.repeat, node=node, share=share, **details))
        return True


def _shares(
    node: Node, operands: list[Value], places: list[Place | None]
) -> list[tuple[int, int, Size]]:
    """The operands that lack the batch and need it: position, axis, and size for one sample."""
    kind = node.op.name
    x, place = next((x, place) for x, place in zip(operands, places) if place)
    share, back = at_batch(x.shape[place.axis], 1), x.rank - place.axis
    axes: dict[int, int] = {}
    state_axis = 0 if node.attrs.get("layout") else 1
    if kind in _RECURRENT and places[0] and place.axis == state_axis:
        slots = [slot for slot, name in enumerate(node.detail.proto.input) if name]
        by_slot = {4: 0, 5: state_axis, 6: state_axis}
        axes = {position: by_slot[slot] for position, slot in enumerate(slots) if slot in by_slot}
    elif kind == "Concat" or (kind in _ALONG_ONE_AXIS and kind != "TopK" and places[0]):
        if node.attrs.get("axis", _ALONG_ONE_AXIS.get(kind, 1)) % x.rank != place.axis:
            axes = dict.fromkeys(range(len(operands)), place.axis)
    elif kind in _BROADCASTING and (kind != "MatMul" or back > 2):
        axes = {i: y.rank - back for i, y in enumerate(operands) if y.shape[-back:][:1] != (1,)}
    return [(i, axis, share) for i, axis in axes.items() if not places[i]]


def _rows_and_depth(node: Node, indices: Value) -> tuple[Shape, int]:
    """How many places the indices name, and by how many coordinates each."""
    if node.op.name == "Gather":
        return indices.shape, 1
    if not indices.rank:
        raise lost(node)
    return indices.shape[:-1], fixed(indices.shape[-1], "the depth of its indices")


def _open_far_ends(operands: list[Value], build: ops.Builder) -> None:
    """Some exporters write "to the end" of a slice as a number that no size reaches."""
    ends = ops.sizes_of(operands[2]) if len(operands) > 2 else None
    steps = ops.sizes_of(operands[4]) if len(operands) > 4 else [1]
    if ends and steps and is_static(numbers := [*ends, *steps]) and min(numbers[len(ends) :]) > 0:
        opened = [2**63 - 1 if end >= _FAR_END else end for end in numbers[: len(ends)]]
        operands[2] = build.constant(np.array(opened, np.int64))


def _is_known(x: Value) -> bool:
    return x.type.dtype is not None and x.type.shape is not None


def _as_computed(x: Value, build: ops.Builder) -> Value:
    """The rules take every float for a float32."""
    return build.cast(x, computed_dtype(x.dtype, True)) if x.op is ops.Input and _is_known(x) else x


def _reads_input(graph: Graph, value: Value) -> bool:
    sources = {value.producer, *networkx.ancestors(graph.nx, value.producer)}
    return any(x.producer in sources for x in graph.inputs)
