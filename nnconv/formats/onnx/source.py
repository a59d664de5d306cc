"""ONNX as a source."""

from __future__ import annotations

from pathlib import Path

from nnconv.formats.interface import ReadOptions
from nnconv.formats.onnx import rules  # noqa: F401
from nnconv.formats.onnx.lifting import lift
from nnconv.formats.onnx.reader import read_graph
from nnconv.ir import Graph

__all__ = ["lift", "read"]


def read(path: Path, options: ReadOptions) -> Graph:
    return read_graph(path)
