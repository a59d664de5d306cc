"""Espresso as a source."""

from __future__ import annotations

from pathlib import Path

from nnconv.formats.espresso.file.reader import read_graph
from nnconv.formats.espresso.lift.lifting import lift
from nnconv.formats.interface import ReadOptions
from nnconv.ir import Graph

__all__ = ["lift", "read"]


def read(path: Path, options: ReadOptions) -> Graph:
    return read_graph(path, options.preprocessing)
