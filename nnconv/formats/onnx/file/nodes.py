"""ONNX nodes in the IR: their op, attributes and operands."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from nnconv.errors import ModelError
from nnconv.formats.onnx.file.proto import pb
from nnconv.formats.onnx.file.tensors import TensorReader
from nnconv.ir import Graph, Op
from nnconv.limits import MAX_NESTING

DOMAIN = "onnx"
FIRST_IR_WITH_PLAIN_WEIGHTS = 4
NEW_OPSET, NEW_IR_VERSION = 17, 8
"""For models from other formats. The newest are more than runtimes accept."""

_Kind = pb.AttributeProto
_PLAIN_FIELDS = {_Kind.FLOAT: "f", _Kind.INT: "i", _Kind.GRAPH: "g", _Kind.TYPE_PROTO: "tp"}
_LIST_FIELDS = {
    _Kind.FLOATS: "floats",
    _Kind.INTS: "ints",
    _Kind.GRAPHS: "graphs",
    _Kind.TYPE_PROTOS: "type_protos",
}


class NodeDetail(NamedTuple):
    """The `detail` of an ONNX node.

    Its operands are the inputs that `proto` does not omit, then the outer values that its
    subgraphs read, whose names there are `captured`. It has an output for each of `proto`'s.
    """

    proto: pb.NodeProto
    captured: tuple[str, ...] = ()
    is_new: bool = False
    """Whether it was made by lowering, and so has no name yet."""


class ModelDetail(NamedTuple):
    """The `detail` of an ONNX model. `proto` has no large tensor's data."""

    proto: pb.ModelProto
    opsets: dict[str, int]
    tensors: TensorReader
    functions: dict[tuple[str, str, str], pb.FunctionProto]
    """By domain, name and overload."""


def domain_of(proto: Any) -> str:
    return "" if proto.domain == "ai.onnx" else proto.domain


@cache
def node_op(op_type: str, domain: str) -> Op:
    return Op(f"{domain}.{op_type}" if domain else op_type, DOMAIN)


def attribute_value(attribute: pb.AttributeProto, tensors: TensorReader) -> Any:
    kind = attribute.type or _implied_kind(attribute)
    if kind in _PLAIN_FIELDS:
        return getattr(attribute, _PLAIN_FIELDS[kind])
    if kind in _LIST_FIELDS:
        return tuple(getattr(attribute, _LIST_FIELDS[kind]))
    if kind == _Kind.STRING:
        return attribute.s.decode(errors="surrogateescape")
    if kind == _Kind.STRINGS:
        return tuple(text.decode(errors="surrogateescape") for text in attribute.strings)
    if kind == _Kind.TENSOR:
        return tensors.read(attribute.t)
    if kind == _Kind.TENSORS:
        return tuple(map(tensors.read, attribute.tensors))
    if kind == _Kind.SPARSE_TENSOR:
        return tensors.read_sparse(attribute.sparse_tensor)
    return tuple(map(tensors.read_sparse, attribute.sparse_tensors))


def _implied_kind(attribute: pb.AttributeProto) -> Any:
    """The earliest files leave the kind out."""
    kinds = {name: kind for kind, name in (_PLAIN_FIELDS | _LIST_FIELDS).items()}
    kinds |= {"s": _Kind.STRING, "strings": _Kind.STRINGS, "t": _Kind.TENSOR}
    return next((kinds[f.name] for f, _ in attribute.ListFields() if f.name in kinds), _Kind.INTS)


def subgraphs(node: pb.NodeProto) -> Iterator[pb.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def nested_subgraphs(node: pb.NodeProto) -> Iterator[pb.GraphProto]:
    """A node's subgraphs, and those within them."""
    for graph in subgraphs(node):
        yield graph
        for inner in graph.node:
            yield from nested_subgraphs(inner)


def given_names(graph: pb.GraphProto) -> Iterator[str]:
    """Those of a graph's inputs and weights."""
    yield from (info.name for info in graph.input)
    yield from (tensor.name for tensor in graph.initializer)
    yield from (sparse.values.name for sparse in graph.sparse_initializer)


def captured_names(node: pb.NodeProto, depth: int = 0) -> dict[str, None]:
    """The outer names that a node's subgraphs read."""
    if depth > MAX_NESTING:
        raise ModelError(f"its subgraphs are nested more than {MAX_NESTING} deep")
    captured: dict[str, None] = {}
    for graph in subgraphs(node):
        own = {"", *given_names(graph), *(name for inner in graph.node for name in inner.output)}
        read = [name for n in graph.node for name in (*n.input, *captured_names(n, depth + 1))]
        read += [value.name for value in graph.output]
        captured.update(dict.fromkeys(name for name in read if name not in own))
    return captured


def inner_tensors(node: pb.NodeProto) -> Iterator[pb.TensorProto]:
    """Every tensor in a node's attributes and subgraphs."""
    for attribute in node.attribute:
        if attribute.HasField("t"):
            yield attribute.t
        yield from attribute.tensors
    for graph in subgraphs(node):
        yield from graph.initializer
        for sparse in graph.sparse_initializer:
            yield from (sparse.values, sparse.indices)
        for inner in graph.node:
            yield from inner_tensors(inner)


def set_attribute(node: pb.NodeProto, name: str, value: Any) -> None:
    """Add an attribute of numbers or text. Its Python type decides its kind."""
    attribute = node.attribute.add(name=name)
    is_list = isinstance(value, list | tuple)
    items = value if is_list else [value]
    if any(isinstance(item, str) for item in items):
        items = [item.encode(errors="surrogateescape") for item in items]
        kind, field = (_Kind.STRINGS, "strings") if is_list else (_Kind.STRING, "s")
    elif any(isinstance(item, float | np.floating) for item in items):
        kind, field = (_Kind.FLOATS, "floats") if is_list else (_Kind.FLOAT, "f")
    else:
        items = [int(item) for item in items]
        kind, field = (_Kind.INTS, "ints") if is_list else (_Kind.INT, "i")
    attribute.type = kind
    if is_list:
        getattr(attribute, field).extend(items)
    else:
        setattr(attribute, field, items[0])


def inner_names(node: pb.NodeProto) -> Iterator[str]:
    """The names that a node's subgraphs define."""
    for graph in nested_subgraphs(node):
        yield from given_names(graph)
        yield from (name for inner in graph.node for name in inner.output)


def unlist_weights(node: pb.NodeProto) -> None:
    """From IR version 4 on, a subgraph may not list its weights among its inputs."""
    for graph in nested_subgraphs(node):
        weights = {tensor.name for tensor in graph.initializer}
        while graph.input and graph.input[-1].name in weights:
            graph.input.pop()


def opset_of(graph: Graph) -> int:
    """The source's, if that is ONNX."""
    detail = graph.info.detail
    return detail.opsets.get("", NEW_OPSET) if isinstance(detail, ModelDetail) else NEW_OPSET
