"""Keras as a source."""

from __future__ import annotations

from pathlib import Path

from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.interface import ReadOptions
from nnconv.formats.keras.file.containers import read_model
from nnconv.formats.keras.lift import lifting
from nnconv.formats.keras.model.flattening import build_graph
from nnconv.ir import Graph, ModelInfo, Target

_FAULTS = (TypeError, ValueError, LookupError, AttributeError, RecursionError, OverflowError)


def read(path: Path, options: ReadOptions) -> Graph:
    info = ModelInfo(str(path), "keras")
    try:
        return build_graph(read_model(path, options, info), info)
    except _FAULTS as error:
        cause = f"{type(error).__name__}: {error!s:.200}"
        raise ModelError(f"its architecture is malformed ({cause})") from error


def lift(graph: Graph, target: Target | None) -> Graph:
    lifted = lifting.lift(graph, target)
    if any(node.op.domain == "keras" for node in lifted):
        _refuse_layers_without_weights(lifted)
    return lifted


def _refuse_layers_without_weights(graph: Graph) -> None:
    """An unknown layer can hide the weights of others, even once the model no longer uses it."""
    graph.erase_dead()
    left = [node for node in graph if node.op.domain == "keras"]
    if left and not any(node.refusal for node in left):
        left[0].refusal = UnsupportedError(
            "the file does not tell its weights from those of an unknown layer; "
            "give that layer a rule, or save the model as .keras"
        )
