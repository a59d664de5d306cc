"""Ops that are defined by a body of other ops: a model's own, and those that ONNX defines so."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import log2
from typing import Any

from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.onnx.file.nodes import ModelDetail, domain_of, subgraphs
from nnconv.formats.onnx.file.proto import compiled, pb
from nnconv.formats.onnx.file.types import type_proto
from nnconv.ir import Type, Value

_FLOAT32_BITS = 24


def find_function(model: ModelDetail, node: pb.NodeProto, opset: int, has_rule: bool) -> Any:
    """The model's FunctionProto for the node, or ONNX's schema if that has a body and is needed."""
    if local := model.functions.get((domain_of(node), node.op_type, node.overload)):
        return local
    if has_rule or domain_of(node):
        return None
    try:
        schema = compiled().defs.get_schema(node.op_type, opset, "")
    except compiled().defs.SchemaError:
        return None
    return schema if schema.has_function or schema.has_context_dependent_function else None


def function_body(
    function: Any, call: pb.NodeProto, inputs: Sequence[Value | None], opsets: Mapping[str, int]
) -> tuple[pb.GraphProto, dict[str, int]]:
    """The body as a graph of the inputs given, with the call's attributes in it, and its opsets."""
    defaults: list[pb.AttributeProto] = []
    if not isinstance(function, pb.FunctionProto):
        stored = [attribute._default_value for attribute in function.attributes.values()]
        defaults = [a for a in map(pb.AttributeProto.FromString, stored) if a.name]
        function = _standard_body(function, call, inputs, opsets[""])
    if any(call.output[len(function.output) :]) or any(inputs[len(function.input) :]):
        raise ModelError("it has more inputs or outputs than its function")
    attributes = {a.name: a for a in (*defaults, *function.attribute_proto, *call.attribute)}
    given = [name for name, value in zip(function.input, inputs) if value is not None]
    body = pb.GraphProto(node=function.node)
    for name in given:
        body.input.add(name=name)
    for name, _ in zip(function.output, call.output):
        body.output.add(name=name)
    _bind(body, attributes, omitted=set(function.input) - set(given))
    return body, {**opsets, **{domain_of(entry): entry.version for entry in function.opset_import}}


def check_packed_bits(
    op_type: str, attrs: Mapping[str, Any], operands: Sequence[Value], results: Sequence[Value]
) -> None:
    """The bodies of these ops need every bit of a word, or of a group of digits."""
    if op_type not in ("Pack", "Unpack") or results[0].const is not None:
        return
    group_bits = attrs.get("group_size", 1) * log2(max(attrs.get("radix", 2), 2))
    word_bits = 8 * max(operands[0].dtype.itemsize, results[0].dtype.itemsize)
    if max(group_bits, word_bits) > _FLOAT32_BITS:
        raise UnsupportedError("the target computes in float32, which cannot hold its packed bits")


def _standard_body(
    schema: Any, call: pb.NodeProto, inputs: Sequence[Value | None], opset: int
) -> pb.FunctionProto:
    if schema.has_function:
        versions = schema.function_opset_versions
        version = max((version for version in versions if version <= opset), default=min(versions))
        return pb.FunctionProto.FromString(schema.get_function_with_opset_version(version))
    types = [pb.TypeProto() if x is None else type_proto(Type(x.dtype, x.shape)) for x in inputs]
    try:
        body = schema.get_context_dependent_function(
            call.SerializeToString(), [type.SerializeToString() for type in types]
        )
    except Exception as error:  # its C++ raises several classes
        raise ModelError(f"it is not valid ONNX: {error}") from None
    if not body:
        raise UnsupportedError("nnconv has no rule for this form of the op")
    return pb.FunctionProto.FromString(body)


def _bind(
    body: pb.GraphProto, attributes: Mapping[str, pb.AttributeProto], omitted: set[str]
) -> None:
    for node in body.node:
        node.input[:] = ["" if name in omitted else name for name in node.input]
        for attribute in list(node.attribute):
            if attribute.ref_attr_name in attributes:
                name = attribute.name
                attribute.CopyFrom(attributes[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                node.attribute.remove(attribute)
        for graph in subgraphs(node):
            _bind(graph, attributes, omitted)
