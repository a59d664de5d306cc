"""The ncnn graph under construction."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from nnconv.errors import UnsupportedError
from nnconv.formats.backend.lowering import Lowerings
from nnconv.formats.backend.nets import MAX_COUNT, LazyNet
from nnconv.formats.ncnn.file.storage import Decoded, Weight, is_float16
from nnconv.formats.ncnn.file.vocabulary import Param, layer_op, size_params
from nnconv.formats.ncnn.lower.expressions import Expressions
from nnconv.ir import FLOAT32, INT32, Graph, Node, Shape, Size, Type, Value
from nnconv.ir.types import DType
from nnconv.sizes import is_fixed, product
from nnconv.tensor import Strided

LOWERINGS = Lowerings("ncnn")
lowers, decomposes, expands_if = LOWERINGS.lowers, LOWERINGS.decomposes, LOWERINGS.expands_if


def weight_of(value: Value, tagged: bool = False, keeps_int8: bool = False) -> Weight:
    tensor = value.const
    if tensor is None:
        raise UnsupportedError("ncnn needs its weights to be constant")
    if tensor.size > MAX_COUNT:
        raise UnsupportedError("one of its weights has more elements than ncnn can count")
    is_kept = tensor.dtype == FLOAT32 or (keeps_int8 and tensor.dtype == np.int8)
    return Weight(tensor if is_kept else tensor.as_float32(), tagged)


class Net(LazyNet):
    lowerings = LOWERINGS
    blob = LazyNet.tensor

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._size_holders: dict[Size, Value] = {}
        self._dtype: DType = FLOAT32
        self.ids: Net | None = None
        """Holds the int32 blobs of the same graph, if it has any."""

    def add_ids(self) -> Net:
        self.ids = Net(self.graph)
        self.ids._dtype, self.ids._size_holders = INT32, self._size_holders
        self.ids.failed = self.failed
        return self.ids

    def embed(self, ids: Value, table: Weight) -> Value:
        """The rows of a table for an int32 blob."""
        assert self.ids is not None
        self.ids.lowering = self.lowering
        count, rows, size = product(ids.shape), table.tensor.shape[0], table.tensor.size
        params = {0: size // rows, 1: rows, 2: 0, 3: size}
        flat = self.ids.reshape(ids, (count,))
        weights = [table]
        if table.tensor.dtype == np.int8:
            params[18] = 2
            weights.append(Weight(Strided(np.ones(1, FLOAT32))))
        return self.layer("Embed", [flat], (count, size // rows), params, weights)

    def data(self, numbers: ArrayLike) -> Value:
        """A constant that is no core value."""
        tensor = Strided(np.asarray(numbers, FLOAT32))
        return self.layer(
            "MemoryData", [], tensor.shape, size_params(tensor.shape), [Weight(tensor)]
        )

    def bind(self, value: Value, tensor: Value) -> None:
        super().bind(value, tensor)
        self.hold_sizes(tensor)

    def holds(self, size: Size) -> bool:
        return size in self._size_holders

    def hold_sizes(self, tensor: Value) -> None:
        """Let shape expressions read its free sizes."""
        for size in tensor.type.shape or ():
            if not is_fixed(size):
                self._size_holders[size] = tensor

    def _add_constant(self, value: Value, shape: Shape) -> Value:
        weight, params = weight_of(value), size_params(shape)
        is_small = is_float16(weight.tensor) or isinstance(weight.tensor, Decoded)
        if is_small and self.graph.info.source_format == "ncnn":  # a tag lets it stay so
            weight, params = weight._replace(tagged=True), params | {21: 0}
        return self.layer("MemoryData", [], shape, params, [weight])

    def _add_reshape(self, tensor: Value, shape: Shape) -> Value:
        inputs, params = [tensor], size_params(shape)
        free = [size for size in shape if not is_fixed(size)]
        if len(free) > 1:
            expressions = self.expressions(tensor)
            inferred = shape.index(max(free, key=lambda size: size not in tensor.shape))
            sizes = [-1 if axis == inferred else size for axis, size in enumerate(shape)]
            inputs, params = expressions.blobs, {6: expressions.write(reversed(sizes))}
        reshaped = self.layer("Reshape", inputs, shape, params)
        reshaped.type = Type(tensor.dtype, shape)
        return reshaped

    def expressions(self, blob: Value) -> Expressions:
        return Expressions(blob, self._size_holders)

    def layer(
        self,
        kind: str,
        inputs: Sequence[Value],
        shape: Shape | None = None,
        params: Mapping[int, Param] | None = None,
        weights: Sequence[Weight] = (),
    ) -> Value:
        """Add a layer with one output, by default of the shape of its first input."""
        return self.multi_layer(kind, inputs, [shape or inputs[0].shape], params, weights)[0]

    def multi_layer(
        self,
        kind: str,
        inputs: Sequence[Value],
        shapes: Sequence[Shape],
        params: Mapping[int, Param] | None = None,
        weights: Sequence[Weight] = (),
    ) -> tuple[Value, ...]:
        """Add a layer with several outputs."""
        if kind != "Missing":  # that stands in for a refused layer
            for shape in shapes:
                self.check_shape(shape)
        attrs = {"params": dict(params or {}), "weights": tuple(weights)}
        types = [Type(self._dtype, shape) for shape in shapes]
        return self.graph.add(
            layer_op(kind), inputs, attrs, types, self.origins, self.lowering
        ).outputs

    def noop(self, blob: Value, *unused: Value) -> Value:
        """The same blob again."""
        attrs: dict[str, object] = {"params": {}, "weights": ()}
        op, inputs = layer_op("Noop"), [blob, *unused]
        return self.graph.add(op, inputs, attrs, [blob.type], self.origins, self.lowering).output

    def without_loose_ends(self, blobs: Sequence[Value], node: Node) -> list[Value]:
        """The blobs of a node's results. One that no layer read would pass for a model output."""
        blobs = list(blobs)
        if unused := [blob for blob, value in zip(blobs, node.outputs) if not value.uses]:
            used = next(value.index for value in node.outputs if value.uses)
            blobs[used] = self.noop(blobs[used], *unused)
        return blobs
