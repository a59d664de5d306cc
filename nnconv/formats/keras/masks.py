"""How masks get through recurrent layers and TimeDistributed, which depends on the release."""

from __future__ import annotations

import re

from nnconv.formats.keras.layer import Layer, Mask
from nnconv.ir import FLOAT32, Value
from nnconv.ops import Builder

_FIRST_TO_DROP_MASKS = (3, 16)


def passed_on(build: Builder, mask: Value | None) -> Mask:
    """The output mask of a sequence layer. Newer releases of Keras drop it there."""
    info = build.graph.info
    version = re.match(r"(\d{1,4})\.(\d{1,4})", info.metadata.get("keras_version", ""))
    if not mask or not version or tuple(map(int, version.groups())) < _FIRST_TO_DROP_MASKS:
        return mask
    name = build.origins[0].name

    def dropped() -> None:
        info.note(f"as in Keras {version[0]}, which saved the model, the mask ends at {name!r}")

    return dropped


def mask_across_time_batches(layer: Layer, build: Builder, x: Value, *sequence: Value) -> Mask:
    """The output mask at either end of a whole model under TimeDistributed."""
    mask = layer.mask(x)
    if sequence:
        return distributed_mask(build, layer.generation, layer.mask(*sequence), mask, *sequence)
    return mask and build.reshape(mask, (-1, *mask.shape[2:]))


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
