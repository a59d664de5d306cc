"""The ONNX graph under construction."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from itertools import groupby
from typing import Any

import numpy as np

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.backend.lowering import Function, Lowerings, TargetNet
from nnconv.formats.onnx.file.nodes import DOMAIN, NodeDetail, node_op, set_attribute
from nnconv.formats.onnx.file.proto import pb
from nnconv.formats.onnx.file.types import code_of
from nnconv.ir import INT64, UNKNOWN, Graph, Node, Op, Port, Size, Value
from nnconv.ir.types import DType
from nnconv.sizes import Expr, is_fixed, is_static, of_atom
from nnconv.tensor import Strided, Tensor

Operand = Value | Tensor | None
"""A core value, a value made here, a constant, or an omitted input."""


LOWERINGS = Lowerings("ONNX", has_empty_tensors=True)
decomposes, expands_if = LOWERINGS.decomposes, LOWERINGS.expands_if
FIRST_OPSETS: dict[Op, int] = {}


def lowers(*lowered: Op, since: int = 1) -> Callable[[Function], Function]:
    """Declare `function(out, node, *operands, **attrs)`. Below opset `since`, the op expands."""
    FIRST_OPSETS.update(dict.fromkeys(lowered, since))
    return LOWERINGS.lowers(*lowered)


def node_proto(
    op_type: str, inputs: Sequence[str], outputs: Sequence[str], attributes: Mapping[str, Any]
) -> pb.NodeProto:
    """An attribute that is None is left out."""
    proto = pb.NodeProto(op_type=op_type, input=inputs, output=outputs)
    for name, value in attributes.items():
        if isinstance(value, pb.GraphProto):
            proto.attribute.add(name=name, type=pb.AttributeProto.GRAPH, g=value)
        elif value is not None:
            set_attribute(proto, name, value)
    return proto


class Emitter(TargetNet):
    lowerings = LOWERINGS
    made_on_demand = (ops.Constant, ops.Sizes)

    def __init__(self, graph: Graph, opset: int) -> None:
        super().__init__(graph)
        self.opset = opset
        self._shared: dict[Any, Value] = {}
        self._size_holders: dict[Size, tuple[Value, int]] = {}

    def add_layers(self, node: Node) -> Sequence[Value] | None:
        if node.op.domain == DOMAIN:
            inputs, types = map(self.tensor, node.inputs), [value.type for value in node.outputs]
            kept = self.graph.add(node.op, inputs, node.attrs, types, node.origins, node.detail)
            return kept.outputs
        self.require(FIRST_OPSETS.get(node.op, 1), node.op.name)
        results = super().add_layers(node)
        return None if results is None else list(map(self.tensor, results))

    def add_output(self, value: Value, port: Port) -> tuple[Value, Port]:
        return self.tensor(value), port

    def stand_in(self, node: Node) -> None:
        for value, missing in zip(node.outputs, self.multi_node("Missing", len(node.outputs))):
            self.bind(value, missing)

    def bind(self, value: Value, tensor: Value) -> None:
        super().bind(value, tensor)
        if tensor.type == UNKNOWN:
            tensor.type = value.type
        for axis, size in enumerate(value.type.shape or ()):
            if not is_fixed(size):
                self._size_holders.setdefault(size, (tensor, axis))

    def tensor(self, operand: Value | Tensor) -> Value:
        """Constants and tensors of sizes are added when they are first needed."""
        if isinstance(operand, Tensor):
            return self._constant(operand)
        if operand.producer in self.graph:
            return operand
        if operand not in self._tensors:
            if operand.op is ops.Sizes:
                self._tensors[operand] = self._ratios(**operand.producer.attrs)
            else:
                self.bind(operand, self._constant(operand.producer.attrs["value"]))
        return self._tensors[operand]

    def node(self, op_type: str, *operands: Operand, **attributes: Any) -> Value:
        """Add a node with one output. An attribute that is None is left out."""
        return self.multi_node(op_type, 1, *operands, **attributes)[0]

    def multi_node(
        self,
        op_type: str,
        outputs: int,
        *operands: Operand,
        captured: Mapping[str, Value] | None = None,
        **attributes: Any,
    ) -> tuple[Value, ...]:
        """`captured` has the values that a subgraph reads, by their names in it."""
        captured = captured or {}
        slots = ["" if operand is None else "x" for operand in operands]
        while slots and not slots[-1]:
            slots.pop()
        domain, _, op_type = op_type.rpartition(".")
        proto = node_proto(op_type, slots, ["y"] * outputs, attributes)
        if domain:
            proto.domain = domain
        attrs = {name: value for name, value in attributes.items() if value is not None}
        inputs = [self.tensor(x) for x in (*operands, *captured.values()) if x is not None]
        op, detail = node_op(op_type, domain), NodeDetail(proto, tuple(captured), is_new=True)
        return self.graph.add(op, inputs, attrs, [UNKNOWN] * outputs, self.origins, detail).outputs

    def require(self, opset: int, feature: str) -> None:
        if self.opset < opset:
            raise UnsupportedError(f"{feature} needs opset {opset}, and the model has {self.opset}")

    def array(self, numbers: Any, dtype: DType) -> Value:
        return self._constant(Strided(np.asarray(numbers, dtype)))

    def sizes(self, sizes: Sequence[Size]) -> Value:
        """A vector of int64, computed from the shapes of earlier values where it has to be."""
        if is_static(sizes):
            return self.array(sizes, INT64)
        key = ("sizes", *sizes)
        if key not in self._shared:
            holder = self._size_holders.get(next(size for size in sizes if not is_fixed(size)))
            if holder and holder[0].type.shape == tuple(sizes):
                return self._once("Shape", holder[0])
            parts: list[Value] = []
            for are_fixed, run in groupby(sizes, is_fixed):
                same = list(run)
                parts += [self.array(same, INT64)] if are_fixed else map(self._size, same)
            self._shared[key] = self.node("Concat", *parts, axis=0) if parts[1:] else parts[0]
        return self._shared[key]

    def _size(self, size: Size) -> Value:
        if not isinstance(size, Expr):
            return self.array([size], INT64)
        if size in self._size_holders:
            holder, axis = self._size_holders[size]
            return self._once("Gather", self._once("Shape", holder), self.array([axis], INT64))
        if (atom := size.atom) is None:
            terms = []
            for atoms, k in size.ordered_terms():
                factors = [self._size(of_atom(factor)) for factor in atoms]
                terms.append(self._chain("Mul", factors if k == 1 else [*factors, self._size(k)]))
            return self._chain("Add", terms)
        if not atom.args:
            raise UnsupportedError("it needs a size that depends on the model's data")
        operands = [self._size(arg) for arg in atom.args]
        if atom.kind == "//":
            return self._chain("Div", operands)
        if self.opset >= 12:
            return self._chain(atom.kind.title(), operands)
        return reduce(partial(self._extreme, atom.kind), operands)

    def _extreme(self, kind: str, a: Value, b: Value) -> Value:
        """For opsets whose Min and Max take no integers."""
        gap = self._once("Abs", self._once("Sub", a, b))
        twice = self._once("Add" if kind == "max" else "Sub", self._once("Add", a, b), gap)
        return self._once("Div", twice, self._size(2))

    def _chain(self, op_type: str, operands: list[Value]) -> Value:
        return reduce(lambda a, b: self._once(op_type, a, b), operands or [self._size(1)])

    def _ratios(self, elements: Sequence[ops.Ratio], shape: tuple[int, ...], dtype: DType) -> Value:
        value = self.sizes([ratio.top for ratio in elements])
        if dtype != INT64:
            value = self._once("Cast", value, to=code_of(dtype))
        if any(ratio.bottom != 1 for ratio in elements):
            value = self._once("Div", value, self.array([r.bottom for r in elements], dtype))
        return value if len(shape) == 1 else self._once("Reshape", value, self.sizes(shape))

    def _once(self, op_type: str, *operands: Value, **attributes: Any) -> Value:
        key = (op_type, *operands, *attributes.items())
        if key not in self._shared:
            self._shared[key] = self.node(op_type, *operands, **attributes)
        return self._shared[key]

    def _constant(self, tensor: Tensor) -> Value:
        """Equal small constants, and equal views of one weight, are stored once."""
        key = tensor.identity()
        if key not in self._shared:
            self._shared[key] = self.graph.add_constant(tensor)
        return self._shared[key]
