"""Keras as a source."""

from __future__ import annotations

from pathlib import Path

from nnconv.errors import ModelError
from nnconv.formats.interface import ReadOptions
from nnconv.formats.keras import layers, time_batches  # noqa: F401
from nnconv.formats.keras.containers import read_model
from nnconv.formats.keras.lifting import lift
from nnconv.formats.keras.network import build_graph
from nnconv.ir import Graph, ModelInfo

__all__ = ["lift", "read"]


def read(path: Path, options: ReadOptions) -> Graph:
    info = ModelInfo(str(path), "keras")
    try:
        return build_graph(read_model(path, options, info), info)
    except (TypeError, ValueError, LookupError, AttributeError, RecursionError) as error:
        raise ModelError(f"its architecture is malformed ({error!r})") from error
