"""Builds a graph with one node for each ONNX node."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from nnconv.errors import ModelError
from nnconv.formats.naming import Names
from nnconv.formats.onnx.container import open_model
from nnconv.formats.onnx.nodes import (
    ModelDetail,
    NodeDetail,
    attribute_value,
    captured_names,
    domain_of,
    inner_tensors,
    node_op,
)
from nnconv.formats.onnx.proto import pb
from nnconv.formats.onnx.spans import Span
from nnconv.formats.onnx.tensors import TensorReader
from nnconv.formats.onnx.types import declared_type, has_batch, input_type
from nnconv.ir import UNKNOWN, Graph, Label, ModelInfo, Origin, Port, Value
from nnconv.tensor import Strided, Tensor


def read_graph(path: Path) -> Graph:
    model, skeleton, file = open_model(path)
    if not model.HasField("graph") or not model.graph.output:
        raise ModelError("this ONNX file has no graph with outputs; it may be truncated")
    opsets = {domain_of(entry): entry.version for entry in model.opset_import}
    if not opsets and model.ir_version >= 3:
        raise ModelError("this ONNX file names no opset; it may be truncated")
    tensors = TensorReader(path, file)
    info = ModelInfo(str(path), "onnx")
    functions = {(domain_of(f), f.name, f.overload): f for f in model.functions}
    info.detail = ModelDetail(model, opsets or {"": 1}, tensors, functions)
    info.metadata = {entry.key: entry.value for entry in model.metadata_props}
    info.companions = tensors.external_paths
    graph = Graph(info)
    values = _add_inputs_and_weights(graph, model.graph, tensors, skeleton.initializers)
    add_nodes(graph, model.graph.node, values, tensors, skeleton.constants)
    for function in model.functions:
        for tensor in (tensor for node in function.node for tensor in inner_tensors(node)):
            tensors.inline(tensor)

    known_sizes = {str(size): size for value in graph.inputs for size in value.type.shape or ()}
    for declared in (*model.graph.value_info, *model.graph.output):
        if (value := values.get(declared.name)) is not None and value.type == UNKNOWN:
            value.type = declared_type(declared.type, known_sizes)
    names = [output.name for output in model.graph.output]
    if missing := [name for name in names if name not in values]:
        raise ModelError(f"nothing produces its output {missing[0]!r}")
    graph.set_outputs([values[name] for name in names], [Port(n, n, has_batch=True) for n in names])
    return graph


def _add_inputs_and_weights(
    graph: Graph, proto: pb.GraphProto, tensors: TensorReader, spans: dict[int, Span]
) -> dict[str, Value]:
    values = add_weights(graph, proto, tensors, spans)
    for declared in proto.input:
        name = declared.name
        if name in values and values[name].const is None:
            raise ModelError(f"it has two inputs named {name!r}")
        if name not in values:
            port = Port(name, name, has_batch=has_batch(declared))
            graph.info.source_layers += 1
            values[name] = graph.add_input(port, input_type(declared), (Origin(0, name, "Input"),))
    return values


def add_weights(
    graph: Graph, proto: pb.GraphProto, tensors: TensorReader, spans: dict[int, Span]
) -> dict[str, Value]:
    weights = {t.name: tensors.read(t, spans.get(i)) for i, t in enumerate(proto.initializer)}
    weights |= {t.values.name: tensors.read_sparse(t) for t in proto.sparse_initializer}
    return {name: _constant(graph, name, tensor) for name, tensor in weights.items()}


def _constant(graph: Graph, name: str, tensor: Tensor) -> Value:
    value = graph.add_constant(tensor)
    value.label = Label(name)
    return value


def add_nodes(
    graph: Graph,
    protos: Sequence[pb.NodeProto],
    values: dict[str, Value],
    tensors: TensorReader,
    spans: dict[int, Span],
) -> None:
    """Add nodes in any order of definition, and their outputs to `values`."""
    names = Names()
    for index, proto, captured in _in_order(list(protos), values):
        kind, domain, outputs = proto.op_type, domain_of(proto), list(proto.output)
        name = proto.name or next(filter(None, outputs), kind)
        try:
            if (kind, domain, len(outputs), len(proto.attribute)) == ("Constant", "", 1, 1):
                tensor = _constant_value(proto.attribute[0], tensors, spans.get(index))
                results = [_constant(graph, outputs[0], tensor)]
                results[0].producer.detail = NodeDetail(proto)
            else:
                for inner in inner_tensors(proto):
                    tensors.inline(inner)
                graph.info.source_layers += 1
                results = list(
                    graph.add(
                        node_op(kind, domain),
                        [values[operand] for operand in (*proto.input, *captured) if operand],
                        {a.name: attribute_value(a, tensors) for a in proto.attribute},
                        [UNKNOWN] * len(outputs),
                        (Origin(index + 1, names.claim(name), kind),),
                        NodeDetail(proto, captured),
                    ).outputs
                )
        except ModelError as error:
            raise ModelError(f"node {name!r} ({kind}): {error}") from None
        for output, value in zip(outputs, results):
            if output in values:
                raise ModelError(f"node {name!r} ({kind}) defines {output!r} a second time")
            if output:
                value.label, values[output] = Label(output), value


def _constant_value(
    attribute: pb.AttributeProto, tensors: TensorReader, span: Span | None
) -> Tensor:
    value = tensors.read(attribute.t, span) if span else attribute_value(attribute, tensors)
    if isinstance(value, Tensor):
        return value
    dtypes = {"value_float": np.float32, "value_int": np.int64, "value_string": object}
    if attribute.name.removesuffix("s") not in dtypes:
        raise ModelError(f"its attribute {attribute.name!r} is unknown")
    return Strided(np.array(value, dtypes[attribute.name.removesuffix("s")]))


def _in_order(
    protos: list[pb.NodeProto], values: dict[str, Value]
) -> Iterator[tuple[int, pb.NodeProto, tuple[str, ...]]]:
    """Each node once its operands are in `values`, which the caller fills as it goes."""
    ready = [(i, proto, tuple(captured_names(proto))) for i, proto in enumerate(protos)][::-1]
    waiting: dict[str, list[tuple[int, pb.NodeProto, tuple[str, ...]]]] = {}
    while ready:
        entry = _, proto, captured = ready.pop()
        if missing := [name for name in (*proto.input, *captured) if name and name not in values]:
            waiting.setdefault(missing[-1], []).append(entry)
            continue
        yield entry
        for name in proto.output if waiting else ():
            ready += waiting.pop(name, [])[::-1]
    if waiting:
        produced = {name for proto in protos for name in proto.output}
        name = next((name for name in waiting if name not in produced), next(iter(waiting)))
        proto = waiting[name][0][1]
        fault = "depends on a cycle of nodes" if name in produced else "nothing produces"
        raise ModelError(f"node {proto.name!r} ({proto.op_type}) reads {name!r}, which {fault}")
