"""How masks get through layers, where that depends on the release."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from nnconv.formats.keras.model import releases
from nnconv.ir import FLOAT32, Value
from nnconv.ops import Builder, Identity

Mask: TypeAlias = Value | Callable[[], Value | None] | None
"""A function is called only if some layer asks for the mask."""


def erases_input_masks(kind: str, generation: int, build: Builder) -> bool:
    """Whether the layer takes the masks off its inputs, for the layers that run after it too."""
    if kind != "MultiHeadAttention" or generation < 3:
        return False
    return not releases.ATTENTION_LEAVES_MASKS.holds(build.graph)


def keras_tensor(x: Value) -> Value:
    """A layer that does nothing, such as dropout, hands on the very same tensor."""
    while x.op is Identity:
        x = x.producer.inputs[0]
    return x


def passed_on(build: Builder, mask: Mask, unless: releases.Quirk) -> Mask:
    """The output mask of a layer that drops it in some releases."""
    if mask is None or not unless.holds(build.graph):
        return mask
    name = build.origins[0].name

    def dropped() -> None:
        if (mask() if callable(mask) else mask) is not None:
            unless.tell(build.graph, name=name)

    return dropped


def distributed_mask(
    build: Builder, generation: int, outer: Value | None, inner: Value | None, sequence: Value
) -> Mask:
    """TimeDistributed's output mask, from its input's and that of the layer that it wraps."""
    if generation > 2:
        return passed_on(build, outer, releases.SEQUENCES_END_MASKS)
    if inner is not None:
        return build.reshape(inner, (*sequence.shape[:2], *inner.shape[1:]))
    if outer is None or outer.rank == 2:
        return outer
    counts = build.reduce("max", build.cast(outer, FLOAT32), range(2, outer.rank), keep=False)
    return build.Greater(counts, 0)
