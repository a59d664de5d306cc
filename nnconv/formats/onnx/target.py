"""ONNX as a target."""

from __future__ import annotations

from nnconv.formats.onnx.file.writer import write
from nnconv.formats.onnx.lower.lowering import LOWERINGS, is_in_opset, lower
from nnconv.formats.onnx.passthrough.unchanged import restore_unchanged
from nnconv.ir import Target

__all__ = ["TARGET", "lower", "write"]

TARGET = Target(
    "onnx",
    ops=LOWERINGS,
    rules=LOWERINGS.rules,
    can_fuse=lambda layer, activation: False,
    default_passes="prune,fold,cse,fuse-scale,composites,fuse,layout,prune",
    default_io_layout="source",
    offers=is_in_opset,
    restore=restore_unchanged,
)
