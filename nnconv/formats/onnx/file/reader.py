"""Builds a graph with one node for each ONNX node."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from nnconv.errors import ModelError, within
from nnconv.formats.backend.naming import UniqueNames
from nnconv.formats.interface import ReadOptions
from nnconv.formats.onnx.file.encoding import escape_bad_text
from nnconv.formats.onnx.file.nodes import (
    ModelDetail,
    NodeDetail,
    attribute_value,
    domain_of,
    inner_tensors,
    node_op,
)
from nnconv.formats.onnx.file.proto import pb
from nnconv.formats.onnx.file.spans import DataSpan, Skeleton, skeleton_of
from nnconv.formats.onnx.file.structure import functions_of, in_order, sort_subgraphs
from nnconv.formats.onnx.file.tensors import TensorReader
from nnconv.formats.onnx.file.types import declared_type, has_batch, inner_size_names, input_type
from nnconv.formats.onnx.signatures import onnx_text_form
from nnconv.ir import UNKNOWN, Graph, Label, ModelInfo, Origin, Port, Value
from nnconv.limits import MAX_NESTING, MAX_NODES
from nnconv.tensor import MappedFile, Strided, Tensor

_FIRST_IR_WITH_OPSETS = 3
_CONSTANT_FORMS = {
    "value_float": (float, "f4"),
    "value_int": (int, "i8"),
    "value_string": (str, "O"),
}


def read(path: Path, options: ReadOptions) -> Graph:
    model, skeleton, file = _open_model(path)
    if not model.HasField("graph") or not model.graph.output:
        raise ModelError("this ONNX file has no graph with outputs; it may be truncated")
    if len(model.graph.node) + len(model.graph.initializer) > MAX_NODES:
        raise ModelError(f"it has more nodes than the limit of {MAX_NODES:,}")
    info = ModelInfo(str(path), "onnx")
    if escape_bad_text(model):
        info.note("some names are not UTF-8, so their odd bytes are now written as \\xNN")
    tensors = TensorReader(path, file, options.without_data)
    info.detail = ModelDetail(model, _opsets(model), tensors, functions_of(model))
    info.metadata = {entry.key: entry.value for entry in model.metadata_props}
    info.companions = tensors.external.paths
    graph = Graph(info)
    values = _add_inputs_and_weights(graph, model.graph, tensors, skeleton.initializers)
    add_nodes(graph, model.graph.node, values, tensors, skeleton.constants)
    for function in model.functions:
        for tensor in (tensor for node in function.node for tensor in inner_tensors(node)):
            tensors.inline(tensor)
            tensors.read(tensor)

    known_sizes = {str(size): size for value in graph.inputs for size in value.type.shape or ()}
    for declared in (*model.graph.value_info, *model.graph.output):
        if (value := values.get(declared.name)) is not None and value.type == UNKNOWN:
            value.type = declared_type(declared.type, known_sizes)
    names = [output.name for output in model.graph.output]
    if missing := [name for name in names if name not in values]:
        raise ModelError(f"nothing produces its output {missing[0]!r}")
    graph.set_outputs([values[name] for name in names], [Port(n, n, has_batch=True) for n in names])
    return graph


def _opsets(model: pb.ModelProto) -> dict[str, int]:
    opsets = {domain_of(entry): entry.version for entry in model.opset_import}
    if not opsets and model.ir_version < _FIRST_IR_WITH_OPSETS:
        return {"": 1}
    if "" not in opsets and (not opsets or not all(map(domain_of, model.graph.node))):
        raise ModelError("this ONNX file names no opset for ONNX's own ops; it may be truncated")
    if not 1 <= opsets.get("", 1) < 2**31:
        raise ModelError(f"opset {opsets['']} does not exist")
    return opsets


def _add_inputs_and_weights(
    graph: Graph, proto: pb.GraphProto, tensors: TensorReader, spans: dict[int, DataSpan]
) -> dict[str, Value]:
    values = add_weights(graph, proto, tensors, spans)
    inner_names = inner_size_names(proto.input)
    for declared in proto.input:
        name = declared.name
        if name in values and values[name].const is None:
            raise ModelError(f"it has two inputs named {name!r}")
        if not name:
            raise ModelError("one of its inputs has no name")
        if name not in values:
            kind = declared.type.WhichOneof("value")
            if kind is None or (kind == "tensor_type" and not declared.type.tensor_type.elem_type):
                raise ModelError(
                    f"input {name!r} has no type; declare its element type in the file "
                    "(--input-shape gives only a shape)"
                )
            port = Port(name, name, has_batch=has_batch(declared, inner_names))
            graph.info.source_layers += 1
            values[name] = graph.add_input(port, input_type(declared), (Origin(0, name, "Input"),))
    return values


def add_weights(
    graph: Graph, proto: pb.GraphProto, tensors: TensorReader, spans: dict[int, DataSpan]
) -> dict[str, Value]:
    stored = [(t.name, tensors.read(t, spans.get(i))) for i, t in enumerate(proto.initializer)]
    stored += [(t.values.name, tensors.read_sparse(t)) for t in proto.sparse_initializer]
    weights: dict[str, Tensor] = {}
    for name, tensor in stored:
        first = weights.setdefault(name, tensor)  # some exporters repeat a shared weight
        if first is not tensor and not (
            first.dtype == tensor.dtype and np.array_equal(first.numpy(), tensor.numpy())
        ):
            raise ModelError(f"it has two different weights named {name!r}")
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
    spans: dict[int, DataSpan],
) -> None:
    """Add nodes in any order of definition, and their outputs to `values`."""
    names = UniqueNames()
    for index, proto, captured in in_order(protos, values):
        kind, domain, outputs = proto.op_type, domain_of(proto), list(proto.output)
        name = proto.name or next(filter(None, outputs), kind)
        with within(f"node {name!r} ({kind})"):
            is_constant = kind == "Constant" and not domain and not proto.input
            if is_constant and len(outputs) == len(proto.attribute) == 1:
                tensor = _constant_value(proto.attribute[0], tensors, spans.get(index))
                results = [_constant(graph, outputs[0], tensor)]
                results[0].producer.detail = NodeDetail(proto)
            else:
                attributes = _attributes(proto, tensors)
                graph.info.source_layers += 1
                operands = [values[operand] for operand in (*proto.input, *captured) if operand]
                types, detail = [UNKNOWN] * len(outputs), NodeDetail(proto, captured)
                origins = (Origin(index + 1, names.claim(name), kind),)
                node = graph.add(
                    node_op(kind, domain), operands, attributes, types, origins, detail
                )
                results = list(node.outputs)
        for output, value in zip(outputs, results):
            if output:
                value.label, values[output] = Label(output), value


def _attributes(proto: pb.NodeProto, tensors: TensorReader) -> dict[str, Any]:
    if not proto.op_type:
        raise ModelError("it has no op type")
    if not proto.attribute:
        return {}
    for inner in inner_tensors(proto):
        tensors.inline(inner)
        tensors.read(inner)
    sort_subgraphs(proto)
    attributes = {a.name: attribute_value(a, tensors) for a in proto.attribute}
    if len(attributes) < len(proto.attribute):
        raise ModelError("it has two attributes of one name")
    return attributes


def _constant_value(
    attribute: pb.AttributeProto, tensors: TensorReader, span: DataSpan | None
) -> Tensor:
    value = tensors.read(attribute.t, span) if span else attribute_value(attribute, tensors)
    if isinstance(value, Tensor):
        return value
    kind, dtype = _CONSTANT_FORMS.get(attribute.name.removesuffix("s"), (Tensor, "O"))
    items = value if isinstance(value, tuple) else (value,)
    if kind is Tensor or not all(isinstance(item, kind) for item in items):
        raise ModelError(f"its attribute {attribute.name!r} does not hold a constant")
    return Strided(np.array(value, dtype))


def _open_model(path: Path) -> tuple[pb.ModelProto, Skeleton, MappedFile | None]:
    file = MappedFile(path)
    if form := onnx_text_form(file.data[:4096]):
        return _parse_text(path, form), Skeleton(b"", {}, {}), None
    skeleton = skeleton_of(file)
    try:
        return pb.ModelProto.FromString(skeleton.message), skeleton, file
    except DecodeError as error:
        raise ModelError(f"the ONNX file is truncated or damaged ({error})") from None


def _parse_text(path: Path, form: str) -> pb.ModelProto:
    import warnings

    import onnx

    try:
        text = path.read_text("utf-8-sig")
        if form == "onnxtxt":
            _check_nesting(text)
        with warnings.catch_warnings(action="ignore"):
            return onnx.load_model_from_string(text, form)
    except Exception as error:  # each form's parser has errors of its own
        raise ModelError(f"cannot parse it as ONNX in {form} form: {str(error)[:300]}") from None


def _check_nesting(text: str) -> None:
    """This form's parser recurses in C++, without a bound of its own."""
    tokens = re.findall(r'"(?:[^"\\]|\\.)*+"?|#.*|[(){}<>]', text.replace("=>", ""))
    steps = dict.fromkeys("({<", 1) | dict.fromkeys(")}>", -1)
    if max(accumulate(steps.get(token, 0) for token in tokens), default=0) > MAX_NESTING:
        raise ValueError(f"it is nested more than {MAX_NESTING} deep")
