"""Turns a legal graph of core ops into a graph of ONNX nodes."""

from __future__ import annotations

from nnconv.formats.onnx.file.nodes import opset_of
from nnconv.formats.onnx.lower import rules  # noqa: F401
from nnconv.formats.onnx.lower.emitter import FIRST_OPSETS, LOWERINGS, Emitter
from nnconv.ir import Graph, Op

__all__ = ["LOWERINGS", "is_in_opset", "lower"]


def is_in_opset(graph: Graph, op: Op) -> bool:
    return FIRST_OPSETS[op] <= opset_of(graph)


def lower(core: Graph) -> Graph:
    if not core.is_lifted:
        return core
    return Emitter(Graph(core.info, core.target), opset_of(core)).lower(core)
