"""The bodies of If, Loop and Scan as graphs of their own, to be looked at."""

from __future__ import annotations

from typing import Any

from nnconv.formats.onnx.file.nodes import (
    DOMAIN,
    attribute_value,
    captured_names,
    domain_of,
    node_op,
)
from nnconv.formats.onnx.file.proto import pb
from nnconv.formats.onnx.file.types import declared_type
from nnconv.ir import UNKNOWN, Graph, Label, ModelInfo, Node, Origin, Port, Value
from nnconv.tensor import Tensor


def attributes_of(graph: Graph, node: Node) -> dict[str, Any]:
    return {
        name: _graph_of(value, graph.info) if isinstance(value, pb.GraphProto) else value
        for name, value in node.attrs.items()
    }


def _graph_of(body: pb.GraphProto, outer: ModelInfo) -> Graph:
    """What it reads from outside becomes an input."""
    graph, tensors = Graph(ModelInfo(outer.path, DOMAIN)), outer.detail.tensors
    graph.info.detail = outer.detail
    declared = (*body.input, *body.value_info, *body.output)
    types = {info.name: declared_type(info.type, {}) for info in declared}
    values: dict[str, Value] = {}

    def define(name: str, value: Value) -> None:
        values[name], value.label = value, Label(name)

    def read(name: str) -> Value:
        if name not in values:
            origins = (Origin(0, name, "Input"),)
            define(name, graph.add_input(Port(name, name), types.get(name, UNKNOWN), origins))
        return values[name]

    for weight in body.initializer:
        define(weight.name, graph.add_constant(tensors.read(weight)))
    for info in body.input:
        read(info.name)
    for position, proto in enumerate(body.node, 1):
        outputs = [name for name in proto.output if name]
        attrs = {own.name: attribute_value(own, tensors) for own in proto.attribute}
        if proto.op_type == "Constant" and outputs and isinstance(attrs.get("value"), Tensor):
            define(outputs[0], graph.add_constant(attrs["value"]))
            continue
        node = graph.add(
            node_op(proto.op_type, domain_of(proto)),
            [read(name) for name in (*proto.input, *captured_names(proto)) if name],
            attrs,
            [types.get(name, UNKNOWN) for name in outputs],
            (Origin(position, proto.name or next(iter(outputs), ""), proto.op_type),),
        )
        for name, value in zip(outputs, node.outputs):
            define(name, value)
    names = [info.name for info in body.output]
    graph.set_outputs([read(name) for name in names], [Port(name, name) for name in names])
    return graph
