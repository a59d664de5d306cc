"""Types for the outputs of nodes that stay as they are."""

from __future__ import annotations

from collections.abc import Sequence

from nnconv.errors import ModelError
from nnconv.formats.onnx.nodes import ModelDetail, NodeDetail, domain_of, subgraphs
from nnconv.formats.onnx.proto import pb
from nnconv.formats.onnx.types import declared_type, type_proto
from nnconv.ir import UNKNOWN, Node, Type, Value
from nnconv.ir.sizes import Expr

_MAX_SHOWN_ELEMENTS = 64


def output_types(model: ModelDetail, node: Node, operands: Sequence[Value]) -> list[Type]:
    """By ONNX's own inference for its own ops, since the types in a file may be stale."""
    detail: NodeDetail = node.detail
    proto, domain = detail.proto, domain_of(detail.proto)
    if domain not in ("", "ai.onnx.ml"):
        return [value.type for value in node.outputs]
    unknown = [UNKNOWN] * len(node.outputs)
    if any(value.type.dtype is None for value in operands):
        return unknown
    import onnx

    named = dict(zip([*filter(None, proto.input), *detail.captured], operands))
    data = {
        name: onnx.numpy_helper.from_array(value.const.numpy(), name)
        for name, value in named.items()
        if value.const is not None and value.const.size <= _MAX_SHOWN_ELEMENTS
    }
    types = {name: type_proto(value.type) for name, value in named.items()}
    try:
        inferred = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(proto.op_type, model.opsets.get(domain, 1), domain),
            proto,
            types | {"": pb.TypeProto()},
            data,
            opset_imports=list(model.proto.opset_import),
        )
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        # A runtime objects to the shapes in a branch only if it is taken.
        if any(subgraphs(proto)) and "typestr" not in str(error):
            return unknown
        raise ModelError(f"it is not valid ONNX: {' '.join(str(error).split())[:300]}") from None
    except Exception:  # its checker, schemas and inference share no narrower class
        return unknown
    shapes = [value.type.shape or () for value in operands]
    sizes = {str(size): size for shape in shapes for size in shape if isinstance(size, Expr)}
    return [declared_type(inferred.get(name, pb.TypeProto()), sizes) for name in proto.output]
