"""Escapes text that is not UTF-8, which runtimes accept and protobuf hands over as bytes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from nnconv.formats.onnx.file.proto import pb


def as_utf8(text: str) -> str:
    """protobuf rejects the lone surrogates that stand for a source's odd bytes."""
    return text.encode(errors="replace").decode()


def escape_bad_text(model: pb.ModelProto) -> bool:
    """Whether there was any. Reflection is slow, so the strings that matter are tried first."""
    texts = [text for entry in model.metadata_props for text in (entry.key, entry.value)]
    texts += [entry.domain for entry in model.opset_import]
    _add_graph(model.graph, texts)
    for function in model.functions:
        texts += (function.name, function.domain, *function.input, *function.output)
        _add_nodes(function.node, texts)
    if bytes not in set(map(type, texts)):
        return False
    _escape(model)
    return True


def _add_graph(graph: pb.GraphProto, texts: list[str]) -> None:
    for info in (*graph.input, *graph.output, *graph.value_info):
        texts.append(info.name)
    for info in (*graph.input, *graph.output):
        texts += [dim.dim_param for dim in info.type.tensor_type.shape.dim]
    for tensor in (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)):
        texts += (tensor.name, tensor.doc_string)
        if tensor.data_location:
            texts += [entry.value for entry in tensor.external_data]
    _add_nodes(graph.node, texts)


def _add_nodes(nodes: Iterable[pb.NodeProto], texts: list[str]) -> None:
    for node in nodes:
        texts += (node.name, node.op_type, node.domain, *node.output)
        for attribute in node.attribute:
            texts.append(attribute.name)
            if attribute.type == pb.AttributeProto.TENSOR:
                texts += (attribute.t.name, *(entry.value for entry in attribute.t.external_data))
            elif attribute.type == pb.AttributeProto.GRAPH:
                _add_graph(attribute.g, texts)


def _escape(message: Any) -> None:
    for field, value in message.ListFields():
        if field.type == field.TYPE_MESSAGE:
            for item in [value] if hasattr(value, "ListFields") else value:
                _escape(item)
        elif field.type == field.TYPE_STRING:
            if isinstance(value, str | bytes):
                setattr(message, field.name, _escaped(value))
            else:
                value[:] = list(map(_escaped, value))


def _escaped(text: str | bytes) -> str:
    return text.decode(errors="backslashreplace") if isinstance(text, bytes) else text
