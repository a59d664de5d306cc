"""What changed meaning between releases of Keras. A model means what it did when it was saved."""

from __future__ import annotations

import re
from typing import NamedTuple

from nnconv.formats.keras.model.specs import LayerSpec
from nnconv.ir import Graph

Release = tuple[int, ...]

# TensorFlow's own Keras kept these two version numbers long after it had left that code behind.
_TF_1_13: Release = (2, 3, 98)
_TF_2_2: Release = (2, 3, 99)
_FORKS = {"2.2.4-tf": _TF_1_13, "2.3.0-tf": _TF_2_2}


_NEWEST = {1: "1.2.2", 2: "2.22", 3: "3.16"}
_LAST_WITHOUT = {"ragged": "3.8", "optional": "3.12"}
"""The keys that Keras 3 added to an InputLayer, which date an architecture."""


def newest_possible(model: LayerSpec) -> str:
    """For a file that names no release."""
    for config in (layer.config for layer in model.layers if "batch_shape" in layer.config):
        for key, release in _LAST_WITHOUT.items():
            if key not in config:
                return release
    return _NEWEST[model.generation]


def _version(graph: Graph) -> str:
    """Where the file does not say, the newest that could have saved it."""
    info = graph.info
    stated = info.metadata.get("keras_version") or info.detail or ""
    found = re.match(r"\d{1,4}\.\d{1,4}(\.\d{1,4})?(-tf)?", stated)
    return found[0] if found else ""


class Quirk(NamedTuple):
    """How the releases from `first` up to, but without, `end` differ from the others."""

    first: Release
    end: Release
    meaning: str = ""

    def holds(self, graph: Graph) -> bool:
        version = _version(graph)
        release = _FORKS.get(version) or tuple(map(int, re.findall(r"\d+", version)))
        return self.first <= release < self.end

    def followed(self, graph: Graph) -> bool:
        """Whether it holds. If so the user is told, since another Keras gives other results."""
        holds = self.holds(graph)
        if holds:
            self.tell(graph)
        return holds

    def tell(self, graph: Graph, **details: str) -> None:
        meaning = self.meaning.format(**details)
        info = graph.info
        is_stated = "keras_version" in info.metadata
        which = "which saved" if is_stated else "the newest that could have saved"
        info.note(f"as in Keras {_version(graph)}, {which} the model, {meaning}")


_MASK_ENDS = "the mask ends at {name!r}"
_UNRELEASED = (10_000,)

MASKED_STEPS_GIVE_THE_STATE = Quirk((1,), (2, 2, 5), "masked first steps give the initial state")
BATCH_DOT_IS_MATMUL = Quirk((1,), (2, 2, 5), "a batch dot keeps all leading axes as its batch")
BILINEAR_FROM_THE_CORNER = Quirk(
    (1,), _TF_1_13, "bilinear upsampling does not use half-pixel centres"
)
RESIZE_IS_TENSORFLOW_1 = Quirk((1,), (2, 3), "tf.image.resize does not use half-pixel centres")
BIDIRECTIONAL_REPEATS = Quirk(
    (1,), _TF_1_13, "Bidirectional repeats its output at masked steps, and does not give zeros"
)
TENSORFLOW_IS_UNCLEAR = Quirk(_TF_1_13, _TF_2_2)
"""TensorFlow 1.13 to 2.1 all call their Keras 2.2.4-tf."""
GELU_IS_CUSTOM = Quirk((1,), (2, 4))
RELU_ENDS_MASKS = Quirk(_TF_1_13, (2, 5), _MASK_ENDS)
SOFTMAX_IGNORES_MASKS = Quirk((1,), (2, 5), "Softmax ignores its input's mask")
RANDOM_CROP_RESIZES_FIRST = Quirk((1,), (2, 7), "RandomCrop resizes first and then crops")
ATTENTION_IGNORES_MASKS = Quirk((1,), (2, 10), "MultiHeadAttention ignores its inputs' masks")
FUSED_NORM_FLOORS_EPSILON = Quirk(
    (2, 2, 4), (2, 12), "the batch normalisation of images raises a smaller epsilon to 1.001e-5"
)

LISTS_END_MASKS = Quirk((3,), (3, 4), _MASK_ENDS)
ONE_HOT_ADDS_AN_AXIS = Quirk((3,), (3, 4), "one-hot encoding keeps a last axis of size 1")
RESIZES_TRUNCATE = Quirk((3,), (3, 6), "resized integer images are truncated and not rounded")
UNIT_NORM_FLOORS_THE_SQUARE = Quirk((3,), (3, 6))
ATTENTION_LEAVES_MASKS = Quirk((3,), (3, 8))
SOFTMAX_SPREADS = Quirk((3,), (3, 10), "a softmax that is masked everywhere gives equal weights")
GIVEN_MASKS_END = Quirk((3,), (3, 11), _MASK_ENDS)
ATTENTION_MISREADS_AXES = Quirk((3,), (3, 12))
SOFTMAX_ADDS_FLOAT_MASKS = Quirk((3,), (3, 13))
POOL_WEIGHS_BY_MASKS = Quirk((3,), (3, 15))
ATTENTION_SPREADS = Quirk((3,), (3, 16), "a query that sees no key attends to all keys equally")
SPARSEMAX_IS_FAULTY = Quirk((3,), (3, 16))
SEQUENCES_END_MASKS = Quirk((3, 16), _UNRELEASED, _MASK_ENDS)
