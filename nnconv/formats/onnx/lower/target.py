"""ONNX as a target."""

from __future__ import annotations

from nnconv.formats.interface import lazy
from nnconv.formats.onnx.lower import rules  # noqa: F401
from nnconv.formats.onnx.lower.lowering import LOWERINGS, is_in_opset
from nnconv.formats.onnx.passthrough.unchanged import restore_unchanged
from nnconv.ir import Target

TARGET = Target(
    "onnx",
    ops=LOWERINGS,
    rules=LOWERINGS.rules,
    default_passes="prune,fold,cse,fuse-scale,composites,fuse,layout,prune",
    default_io_layout="source",
    element_types=None,
    keeps_own_nodes=True,
    notation=lazy("nnconv.formats.onnx.passthrough.notation.OnnxNotation"),
    writes_unlifted=True,
    offers=is_in_opset,
    restore=restore_unchanged,
)
