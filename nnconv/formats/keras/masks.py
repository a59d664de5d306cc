"""How masks get through sequence and attention layers, which depends on the release."""

from __future__ import annotations

import re

from nnconv.formats.keras.layer import Layer, Mask
from nnconv.ir import FLOAT32, Value
from nnconv.ops import Builder, Identity

_FIRST_TO_ERASE_MASKS = (3, 8)
_FIRST_TO_DROP_MASKS = (3, 16)


def _release(build: Builder) -> tuple[int, int] | None:
    version = build.graph.info.metadata.get("keras_version", "")
    found = re.match(r"(\d{1,4})\.(\d{1,4})", version)
    return (int(found[1]), int(found[2])) if found else None


def erases_input_masks(layer: Layer, build: Builder) -> bool:
    """Whether the layer takes the masks off its inputs, for the layers that run after it too."""
    if layer.kind != "MultiHeadAttention" or layer.generation < 3:
        return False
    return (_release(build) or _FIRST_TO_ERASE_MASKS) >= _FIRST_TO_ERASE_MASKS


def keras_tensor(x: Value) -> Value:
    """A layer that does nothing, such as dropout, hands on the very same tensor."""
    while x.op is Identity:
        x = x.producer.inputs[0]
    return x


def passed_on(build: Builder, mask: Value | None) -> Mask:
    """The output mask of a sequence layer. Newer releases of Keras drop it there."""
    release = _release(build)
    if not mask or not release or release < _FIRST_TO_DROP_MASKS:
        return mask
    info, version = build.graph.info, ".".join(map(str, release))
    name = build.origins[0].name

    def dropped() -> None:
        info.note(f"as in Keras {version}, which saved the model, the mask ends at {name!r}")

    return dropped


def distributed_mask(
    build: Builder, generation: int, outer: Value | None, inner: Value | None, sequence: Value
) -> Mask:
    """TimeDistributed's output mask, from its input's and that of the layer that it wraps."""
    if generation > 2:
        return passed_on(build, outer)
    if inner is not None:
        return build.reshape(inner, (*sequence.shape[:2], *inner.shape[1:]))
    if outer is None or outer.rank == 2:
        return outer
    counts = build.reduce("max", build.cast(outer, FLOAT32), range(2, outer.rank), keep=False)
    return build.Greater(counts, 0)
