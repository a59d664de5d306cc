"""Built-in layers that cannot be converted, and why."""

from __future__ import annotations

from typing import Any, NoReturn

from nnconv.errors import UnsupportedError
from nnconv.formats.keras.layer import Layer
from nnconv.formats.keras.registry import keras_layer
from nnconv.ops import Builder

_IN_THE_APP = "do that step in the app and save the model without it"
_KINDS = {
    f"it works on strings, which the targets lack; {_IN_THE_APP}": (
        *("TextVectorization", "StringLookup"),
    ),
    f"it needs a hash function or table, which the targets lack; {_IN_THE_APP}": (
        *("Hashing", "HashedCrossing", "IntegerLookup", "CategoryCrossing"),
    ),
    f"it runs TensorFlow's feature columns; {_IN_THE_APP}": ("DenseFeatures", "SequenceFeatures"),
    f"it needs histograms, which the targets lack; {_IN_THE_APP}": (
        "ContrastLimitedAdaptiveHistogramEqualization",
    ),
    f"nnconv does not convert spectrograms; {_IN_THE_APP}": ("MelSpectrogram", "STFTSpectrogram"),
    "it wraps a model of another framework, whose code is not in the file; export that to ONNX": (
        *("TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"),
    ),
    "nnconv has no rule for its reverse call; use an Embedding and a Dense layer": (
        "ReversibleEmbedding",
    ),
    "its kernel is quantised as it runs; copy the ternary kernel into a Dense layer": (
        "TernaryDense",
    ),
}
REASONS = {kind: reason for reason, kinds in _KINDS.items() for kind in kinds}


@keras_layer(*REASONS, reads_all=True, takes_integers=True)
def refuse(layer: Layer, build: Builder, *inputs: Any, **call: Any) -> NoReturn:
    raise UnsupportedError(REASONS[layer.kind])
