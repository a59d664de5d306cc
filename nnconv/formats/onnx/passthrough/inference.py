"""Types for the outputs of nodes that stay as they are."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy

from nnconv.errors import ModelError
from nnconv.formats.onnx.file.nodes import (
    ModelDetail,
    NodeDetail,
    domain_of,
    nested_subgraphs,
    subgraphs,
)
from nnconv.formats.onnx.file.proto import compiled, pb
from nnconv.formats.onnx.file.types import PLAIN_CODES, declared_type, type_proto
from nnconv.ir import UNKNOWN, Node, Type, Value
from nnconv.sizes import Expr

_MAX_SHOWN_ELEMENTS = 64
_CPP_ERRORS = (ValueError, IndexError, RuntimeError, MemoryError)
"""What C++'s standard exceptions become, where ONNX's inference trips over an odd node."""


def output_types(model: ModelDetail, node: Node, operands: Sequence[Value]) -> list[Type]:
    """By ONNX's own inference for its own ops, since the types in a file may be stale."""
    detail: NodeDetail = node.detail
    proto, domain = detail.proto, domain_of(detail.proto)
    if domain not in ("", "ai.onnx.ml"):
        return [value.type for value in node.outputs]
    unknown = [UNKNOWN] * len(node.outputs)
    opsets = {entry.domain: entry.version for entry in model.proto.opset_import}
    has_odd_opset = any(abs(version) >= 2**31 for version in opsets.values())  # C++ takes an int
    if has_odd_opset or any(value.type.dtype is None for value in operands):
        return unknown
    if any(subgraphs(proto)) and strict_fault(model, detail, operands):
        proto = without_body_shapes(detail).proto
    named = dict(zip([*filter(None, proto.input), *detail.captured], operands))
    types = {name: type_proto(value.type) for name, value in named.items()}
    if proto.op_type == "STFT" and len(operands[0].type.shape or ()) == 2:
        # PyTorch exports a real signal without its last axis, and onnxruntime runs that.
        types[proto.input[0]].tensor_type.shape.dim.add(dim_value=1)
    core = compiled()
    try:
        schema = core.defs.get_schema(proto.op_type, model.opsets.get(domain, 1), domain)
        inferred = schema._infer_node_outputs(
            proto.SerializeToString(),
            {name: type.SerializeToString() for name, type in types.items()},
            {tensor.name: tensor.SerializeToString() for tensor in _shown_constants(named)},
            {},
            opsets,
            pb.IR_VERSION,
        )
    except (core.checker.ValidationError, core.shape_inference.InferenceError) as error:
        # A runtime objects to the shapes in a branch only if it is taken.
        if any(subgraphs(proto)) and "typestr" not in str(error):
            return unknown
        raise ModelError(f"it is not valid ONNX: {' '.join(str(error).split())[:300]}") from None
    except (core.defs.SchemaError, ModelError, *_CPP_ERRORS):  # ModelError: a missing data file
        return unknown
    shapes = [value.type.shape or () for value in operands]
    sizes = {str(size): size for shape in shapes for size in shape if isinstance(size, Expr)}
    found = [pb.TypeProto.FromString(inferred.get(name, b"")) for name in proto.output]
    return [declared_type(type, sizes) for type in found]


def _shown_constants(named: Mapping[str, Value]) -> list[pb.TensorProto]:
    """Those that shapes may follow from."""
    return [
        pb.TensorProto(
            name=name,
            data_type=PLAIN_CODES[const.dtype],
            dims=const.shape,
            raw_data=const.numpy().tobytes(),
        )
        for name, value in named.items()
        if (const := value.const) is not None
        and const.size <= _MAX_SHOWN_ELEMENTS
        and const.dtype in PLAIN_CODES
    ]


def body_values(node: pb.NodeProto) -> Iterator[pb.ValueInfoProto]:
    """What its subgraphs declare of their values."""
    for body in nested_subgraphs(node):
        yield from (*body.input, *body.output, *body.value_info)


def without_body_shapes(detail: NodeDetail) -> NodeDetail:
    proto = deepcopy(detail.proto)
    for info in body_values(proto):
        if info.type.HasField("tensor_type"):
            info.type.tensor_type.ClearField("shape")
    return detail._replace(proto=proto)


def strict_fault(model: ModelDetail, detail: NodeDetail, operands: Sequence[Value]) -> str | None:
    """Why a node does not fit these operands, with the faults in its subgraphs too."""
    named = dict(zip([*filter(None, detail.proto.input), *detail.captured], operands))
    if any(value.type.dtype is None for value in operands):
        return None
    source = model.proto
    alone = pb.ModelProto(
        ir_version=pb.IR_VERSION, opset_import=source.opset_import, functions=source.functions
    )
    alone.graph.node.append(detail.proto)
    for name, value in named.items():
        alone.graph.input.add(name=name, type=type_proto(value.type))
    alone.graph.initializer.extend(_shown_constants(named))
    core, checks_types, is_strict, follows_data = compiled(), True, True, False
    try:
        core.shape_inference.infer_shapes(
            alone.SerializeToString(), checks_types, is_strict, follows_data
        )
    except (core.checker.ValidationError, core.shape_inference.InferenceError, ValueError) as error:
        return " ".join(str(error).split())[:300]
    return None
