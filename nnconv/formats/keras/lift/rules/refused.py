"""Built-in layers that cannot be converted, and why."""

from __future__ import annotations

import shlex
from typing import Any, NoReturn

from nnconv.errors import UnsupportedError
from nnconv.formats.keras.lift.layer import KerasLayer, keras_layer
from nnconv.formats.keras.model.vocabularies import TEXT_KINDS
from nnconv.ops import Builder

_IN_THE_APP = "do that step in the app and save the model without it"
_KINDS = {
    "it works on strings, which the targets lack": TEXT_KINDS,
    f"it needs a hash function, which the targets lack; {_IN_THE_APP}": (
        *("Hashing", "HashedCrossing", "CategoryCrossing"),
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
def refuse(layer: KerasLayer, build: Builder, *inputs: Any, **call: Any) -> NoReturn:
    reason = REASONS[layer.kind]
    if layer.kind in TEXT_KINDS and not layer.config.get("invert"):
        name = shlex.quote(build.origins[0].name)
        reason += f"\nTo convert the rest and do this step in your app, add: --inputs {name}"
        if isinstance(layer.config.get("vocabulary"), list):
            reason += f"\nFor its tokens: nnconv inspect MODEL --layer {name} --save vocabulary.txt"
    raise UnsupportedError(reason)
