"""Turns a legal graph of core ops into a graph of ONNX nodes."""

from __future__ import annotations

from nnconv.formats.interface import lazy
from nnconv.formats.onnx.file.nodes import opset_of
from nnconv.formats.onnx.lower import rules  # noqa: F401
from nnconv.formats.onnx.lower.emitter import FIRST_OPSETS, LOWERINGS, Emitter
from nnconv.formats.onnx.lower.rules.integer_layers import INT8_SUPPORT
from nnconv.formats.onnx.lower.rules.packed import weight_form
from nnconv.formats.onnx.passthrough.unchanged import restore_unchanged
from nnconv.ir import Graph, Op, Target


def is_in_opset(graph: Graph, op: Op) -> bool:
    return FIRST_OPSETS[op] <= opset_of(graph)


def lower(core: Graph) -> Graph:
    if not core.is_lifted:
        return core
    return Emitter(Graph(core.info, core.target), opset_of(core)).lower(core)


TARGET = Target(
    "onnx",
    ops=LOWERINGS,
    rules=LOWERINGS.rules,
    default_passes="prune,fold,cse,fuse-scale,composites,fuse,layout,prune",
    default_io_layout="source",
    element_types=None,
    keeps_own_nodes=True,
    writes_unlifted=True,
    int8=INT8_SUPPORT,
    offers=is_in_opset,
    restore=restore_unchanged,
    weight_form=weight_form,
    notation=lazy("nnconv.formats.onnx.passthrough.notation.OnnxNotation"),
)
