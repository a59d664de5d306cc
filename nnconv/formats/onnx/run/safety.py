"""Decides whether a file may be handed to onnxruntime, which would trust it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from nnconv.errors import about
from nnconv.formats.onnx.lift.lifting import has_plugin_rule
from nnconv.ir import Graph


def accepts(graph: Graph) -> bool:
    """Raises if any tensor, even one that nnconv skips, lies outside the model's folder."""
    detail = graph.info.detail
    for tensor in _tensors(detail.proto):
        if tensor.external_data:
            with about(graph.info.name):
                detail.tensors.external.locate(tensor, 0)
    return not any(map(has_plugin_rule, graph))


def _tensors(model: Any) -> Iterator[Any]:
    pending = [model]
    while pending:
        message = pending.pop()
        if message.DESCRIPTOR.name == "TensorProto":
            yield message
        elif message.DESCRIPTOR.name != "ValueInfoProto":
            for field, held in message.ListFields():
                if field.message_type:
                    pending += [held] if hasattr(held, "ListFields") else held
