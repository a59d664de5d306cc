"""Layers that combine several tensors."""

from __future__ import annotations

from functools import reduce

from nnconv.errors import ModelError
from nnconv.formats.keras.layer import Layer
from nnconv.formats.keras.registry import keras_layer
from nnconv.ir import Value
from nnconv.ops import Builder

_MERGES = {
    "Add": "Add",
    "Subtract": "Sub",
    "Multiply": "Mul",
    "Average": "Add",
    "Maximum": "Max",
    "Minimum": "Min",
}


def _as_list(inputs: Value | list[Value]) -> list[Value]:
    return [inputs] if isinstance(inputs, Value) else inputs


@keras_layer(*_MERGES)
def merge(layer: Layer, build: Builder, inputs: Value | list[Value]) -> Value:
    parts = _as_list(inputs)
    if layer.kind == "Subtract" and len(parts) != 2:
        raise ModelError(f"it has {len(parts)} inputs, not 2")
    rank = max(part.rank for part in parts)
    # Keras broadcasts from the right too, but keeps each batch axis in front.
    parts = [build.unsqueeze(part, range(1, 1 + rank - part.rank)) for part in parts]
    y = reduce(getattr(build, _MERGES[layer.kind]), parts)
    return build.Mul(y, 1 / len(parts)) if layer.kind == "Average" else y


@keras_layer("Concatenate")
def concatenate(
    layer: Layer, build: Builder, inputs: Value | list[Value], *, axis: int = -1
) -> Value:
    return build.concat(_as_list(inputs), axis)
