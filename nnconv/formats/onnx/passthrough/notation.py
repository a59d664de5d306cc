"""How the IR's text holds what an ONNX source keeps: its own nodes, and the model around them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import text_format
from google.protobuf.message import DecodeError, Message

from nnconv.errors import ModelError
from nnconv.formats.onnx.file.nodes import (
    DOMAIN,
    ModelDetail,
    NodeDetail,
    attribute_value,
    captured_names,
    domain_of,
    inner_tensors,
    node_op,
)
from nnconv.formats.onnx.file.proto import pb
from nnconv.formats.onnx.file.structure import functions_of
from nnconv.formats.onnx.file.tensors import TensorReader
from nnconv.formats.onnx.file.types import PLAIN_CODES, code_of, dtype_of
from nnconv.formats.onnx.passthrough.unchanged import originals_of, remember
from nnconv.ir import CONSTANT, Graph, Node, Op
from nnconv.ir.text.notation import Call, Notation, Original, tensor_of
from nnconv.ops.define import require
from nnconv.tensor import Strided, Tensor

_MAX_INLINE_BYTES = 2**14


class OnnxNotation(Notation):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        detail = graph.info.detail
        # No folder lies under the null device, so a message cannot name external data.
        self._tensors = detail.tensors if detail else TensorReader(Path(os.devnull, "_"), None)

    def call_for(self, thing: Any) -> Call | None:
        if isinstance(thing, np.dtype) and thing.newbyteorder("=") not in PLAIN_CODES:
            return Call("onnx.dtype", [code_of(thing)])
        if not isinstance(thing, Tensor):
            return None
        proto = self._tensors.verbatim.get(thing)
        if proto is None and thing.dtype not in PLAIN_CODES:
            import onnx

            proto = onnx.numpy_helper.from_array(thing.numpy())
        if proto is None:
            return None
        is_sparse = isinstance(proto, pb.SparseTensorProto)
        return Call("onnx.sparse" if is_sparse else "onnx.tensor", [_written(proto)])

    def functions(self) -> Mapping[str, Callable[..., Any]]:
        tensors = self._tensors
        return {
            "onnx.dtype": dtype_of,
            "onnx.tensor": lambda given: tensors.read(_message(pb.TensorProto, given)),
            "onnx.sparse": lambda given: tensors.read_sparse(_message(pb.SparseTensorProto, given)),
        }

    def model_detail(self) -> Any:
        """The model without its nodes and the data of its weights, which the graph holds."""
        if (detail := self.graph.info.detail) is None:
            return None
        model = deepcopy(detail.proto)
        graph = model.graph
        described = [
            pb.TensorProto(name=t.name, doc_string=t.doc_string, metadata_props=t.metadata_props)
            for t in graph.initializer
            if t.doc_string or t.metadata_props
        ]
        types = list(graph.value_info)
        if self.graph.is_lifted and not any(node.domain for node in graph.node):
            ends = {port.source_name for port in self.graph.input_ports + self.graph.output_ports}
            types = [info for info in types if info.name in ends]
        for field in ("node", "initializer", "sparse_initializer", "value_info"):
            graph.ClearField(field)
        graph.initializer.extend(described)
        graph.value_info.extend(types)
        return {"opsets": detail.opsets, "proto": _written(model)}

    def set_model_detail(self, detail: Any) -> None:
        require(detail is not None, "a graph from ONNX to ONNX needs the model's `detail`")
        model, opsets = _message(pb.ModelProto, detail["proto"]), dict(detail["opsets"])
        require(all(type(version) is int for version in opsets.values()), "an opset is no number")
        require(all(0 <= version < 2**31 for version in opsets.values()), "an opset does not exist")
        for function in model.functions:
            self._check_tensors(function.node)
        self.graph.info.detail = ModelDetail(model, opsets, self._tensors, functions_of(model))

    def attributes_of(self, node: Node) -> Mapping[str, Any] | None:
        if not isinstance(node.detail, NodeDetail) or node.detail.is_new:
            return None
        value = {"value": node.attrs["value"]} if node.op is CONSTANT else {}
        captured = {"captured": node.detail.captured} if node.detail.captured else {}
        return {**value, "proto": _written(node.detail.proto), **captured}

    def node_from(
        self, kind: str, operands: int, results: int, attributes: Mapping[str, Any]
    ) -> tuple[Op, Mapping[str, Any], Any]:
        is_known = attributes.keys() <= {"value", "proto", "captured"}
        require(is_known and "proto" in attributes, "its attributes belong in its `proto`")
        proto = _message(pb.NodeProto, attributes["proto"])
        captured = tuple(attributes.get("captured", ()))
        op = node_op(proto.op_type, domain_of(proto))
        require(op.name == kind, f"its proto is of a {op.name}")
        require(set(captured) == set(captured_names(proto)), "its subgraphs read other names")
        wanted = len([name for name in proto.input if name]) + len(captured), len(proto.output)
        require((operands, results) == wanted, "its proto has other inputs or outputs")
        if "value" in attributes:
            require(kind == "Constant" and len(proto.attribute) == 1, "it is no constant")
            return CONSTANT, {"value": tensor_of(attributes["value"])}, NodeDetail(proto)
        self._check_tensors([proto])
        attrs = {own.name: attribute_value(own, self._tensors) for own in proto.attribute}
        return op, attrs, NodeDetail(proto, captured)

    def originals(self) -> Iterable[Original]:
        return map(Original._make, originals_of(self.graph))

    def add_original(self, original: Original) -> None:
        require(original.node.op.domain == DOMAIN, "only an ONNX node can be an original")
        remember(*original)

    def _check_tensors(self, nodes: Iterable[pb.NodeProto]) -> None:
        for tensor in (tensor for node in nodes for tensor in inner_tensors(node)):
            self._tensors.read(tensor)


def _written(message: Message) -> Any:
    """Protobuf's text form where that is exact, and the file of weights for a large message."""
    data = message.SerializeToString()
    if len(data) > _MAX_INLINE_BYTES:
        return Strided(np.frombuffer(data, np.uint8))
    text = text_format.MessageToString(
        message, as_one_line=True, use_short_repeated_primitives=True
    )
    return text if _message(type(message), text).SerializeToString() == data else data


def _message(kind: Any, given: Any) -> Any:
    try:
        if isinstance(given, str):
            return text_format.Parse(given, kind())
        return kind.FromString(given.numpy().tobytes() if isinstance(given, Tensor) else given)
    except (text_format.ParseError, DecodeError) as error:
        raise ModelError(f"its {kind.__name__} is malformed: {error}") from None
