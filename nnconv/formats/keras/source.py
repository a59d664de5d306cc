"""Keras as a source."""

from __future__ import annotations

from pathlib import Path

from nnconv.formats.interface import ReadOptions
from nnconv.formats.keras import layers  # noqa: F401
from nnconv.formats.keras.hdf5 import Hdf5File
from nnconv.formats.keras.legacy_h5 import read_model
from nnconv.formats.keras.lifting import lift
from nnconv.formats.keras.network import build_graph
from nnconv.ir import Graph, ModelInfo

__all__ = ["lift", "read"]


def read(path: Path, options: ReadOptions) -> Graph:
    info = ModelInfo(str(path), "keras")
    return build_graph(read_model(Hdf5File(path), info), info)
