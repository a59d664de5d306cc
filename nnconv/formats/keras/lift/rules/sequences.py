"""Layers that make sequences, mask them, or apply another layer at each step."""

from __future__ import annotations

from collections.abc import Mapping
from math import isfinite
from typing import Any

from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.keras.lift.layer import KerasLayer, keras_layer
from nnconv.formats.keras.lift.masks import distributed_mask
from nnconv.formats.keras.lift.rules.convolution import ADAPTER_OPTIONS
from nnconv.formats.keras.model.network import flatten, map_leaves
from nnconv.formats.keras.model.weight_roles import inner_roles, is_quantised
from nnconv.ir import BOOL, FLOAT32, INT32, Value
from nnconv.ops import Builder


def _table_roles(config: Mapping[str, Any]) -> list[str]:
    return ["embeddings", "embeddings_scale"] if is_quantised(config) else ["embeddings"]


@keras_layer(
    "Embedding",
    weights=_table_roles,
    ignores=("input_length", "sparse", *ADAPTER_OPTIONS, "quantization_config"),
    takes_integers=True,
)
def embedding(
    layer: KerasLayer,
    build: Builder,
    x: Value,
    *,
    input_dim: int,
    output_dim: int,
    mask_zero: bool = False,
) -> Value:
    if is_quantised(layer.config):
        raise UnsupportedError("its table is quantised; save the model before quantize()")
    if mask_zero:
        layer.set_masks(lambda: build.cast(x, BOOL))
    ids = x if x.dtype.kind in "iu" else build.cast(x, INT32)
    return build.Gather(layer.weight("embeddings", input_dim, output_dim), ids, axis=0)


@keras_layer("Masking")
def masking(layer: KerasLayer, build: Builder, x: Value, *, mask_value: float = 0.0) -> Value:
    if not isfinite(mask_value):
        raise UnsupportedError(f"its mask_value is {mask_value}; use a finite number")
    offsets = build.Sub(x, float(mask_value)) if mask_value else x
    mask = build.Greater(build.reduce("max", build.Abs(offsets), [-1], keep=False), 0)
    layer.set_masks(mask)
    if not mask_value:
        return build.Identity(x)
    return build.Mul(x, build.unsqueeze(build.cast(mask, FLOAT32), [-1]))


@keras_layer("RepeatVector", takes_integers=True)
def repeat_vector(layer: KerasLayer, build: Builder, x: Value, *, n: int) -> Value:
    batch, width = x.shape
    if type(n) is not int or n < 1:
        raise ModelError(f"it cannot repeat its input {n!r} times")
    return build.broadcast_to(build.unsqueeze(x, [1]), (batch, n, width))


@keras_layer(
    "TimeDistributed",
    weights=lambda config: inner_roles("layer", config["layer"]),
    ignores=("layer",),
    takes_integers=True,
)
def time_distributed(
    layer: KerasLayer, build: Builder, inputs: Any, *, training: Any = None
) -> list[Value]:
    inner = layer.wrapped(layer.config["layer"])
    first = next(flatten(inputs, Value))
    batch, length = first.shape[:2]

    def merged(x: Value) -> Value:
        return build.reshape(x, (x.shape[0] * x.shape[1], *x.shape[2:]))

    def parted(y: Value) -> Value:
        return build.reshape(y, (batch, length, *y.shape[1:]))

    def merged_with_mask(x: Value) -> Value:
        y, mask = merged(x), layer.mask(x)
        inner.input_masks[y] = None if mask is None else merged(mask)
        return y

    known_states = len(layer.states)
    kwargs = {"training": training} if training else {}
    results = inner.call(build, map_leaves(inputs, Value, merged_with_mask), **kwargs)
    if len(layer.states) > known_states:
        raise UnsupportedError("it wraps a stateful layer")

    own = inner.output_masks[0] if inner.output_masks else None
    own = own() if callable(own) else own
    layer.set_masks(distributed_mask(build, layer.generation, layer.mask(first), own, first))
    return list(map(parted, results))
