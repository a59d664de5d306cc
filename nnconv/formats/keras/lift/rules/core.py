"""Dense layers, and layers that act only in training."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.keras.lift.layer import KerasLayer, keras_layer
from nnconv.formats.keras.lift.rules.convolution import ADAPTER_OPTIONS
from nnconv.formats.keras.model.network import flatten
from nnconv.formats.keras.model.specs import RANKS
from nnconv.formats.keras.model.weight_roles import inner_roles, with_bias
from nnconv.ir import Value
from nnconv.ops import Builder


def refuse_training(training: Any) -> None:
    if training:
        raise UnsupportedError(
            "the model calls it with training=True, so its result is random or depends on the "
            "batch even at inference; save the model without that argument"
        )


@keras_layer(
    "Dense", weights=with_bias("kernel"), ignores=("use_bias", *ADAPTER_OPTIONS), keeps_mask=True
)
def dense(
    layer: KerasLayer, build: Builder, x: Value, *, units: int, activation: Any = None
) -> Value:
    kernel = layer.weight("kernel", x.shape[-1], units)
    y = build.Dense(x, kernel.transpose(1, 0), layer.weight_or("bias", 0, units))
    return layer.activate(build, y, activation)


def _einsum_roles(config: Mapping[str, Any]) -> list[str]:
    return ["kernel"] if config.get("bias_axes") is None else ["kernel", "bias"]


@keras_layer(
    "EinsumDense", weights=_einsum_roles, ignores=("output_shape", "bias_axes", *ADAPTER_OPTIONS)
)
def einsum_dense(
    layer: KerasLayer, build: Builder, x: Value, *, equation: str, activation: Any = None
) -> Value:
    rank = len(equation.partition(",")[2].partition("->")[0].strip())
    y = ops.einsum(build, equation, x, build.constant(layer.weight("kernel", *[None] * rank)))
    if "bias" in layer.weights:  # stored in a shape that broadcasts
        y = build.Add(y, layer.weights["bias"])
    return layer.activate(build, y, activation)


@keras_layer("Identity", "Layer", takes_integers=True)
def identity(layer: KerasLayer, build: Builder, inputs: Any) -> list[Value]:
    parts = list(flatten(inputs, Value))
    if layer.generation >= 3 or layer.kind == "Layer":  # these return the very tensors
        layer.set_masks(*map(layer.mask, parts))
    return list(map(build.Identity, parts))


@keras_layer("ActivityRegularization", ignores=("l1", "l2"), takes_integers=True, keeps_mask=True)
def activity_regularization(layer: KerasLayer, build: Builder, x: Value) -> Value:
    return build.Identity(x)


@keras_layer(
    *("Dropout", "AlphaDropout", "GaussianDropout", "GaussianNoise"),
    *[f"SpatialDropout{rank}" for rank in RANKS],
    ignores=("rate", "noise_shape", "data_format", "stddev", "rng_type"),
    takes_integers=True,
    keeps_mask=True,
)
def dropout(layer: KerasLayer, build: Builder, x: Value, *, training: Any = None) -> Value:
    refuse_training(training and (layer.config.get("rate") or layer.config.get("stddev")))
    return build.Identity(x)


def _pipeline_roles(config: Mapping[str, Any]) -> list[str]:
    if any(inner_roles("layers", entry) for entry in config["layers"]):
        raise UnsupportedError("a Pipeline holds layers with weights; use a Sequential model")
    return []


@keras_layer("Pipeline", weights=_pipeline_roles, takes_integers=True)
def pipeline(layer: KerasLayer, build: Builder, x: Value, *, layers: list[dict[str, Any]]) -> Value:
    masks = [layer.input_masks.get(x)]
    for entry in layers:
        inner = layer.wrapped(entry)
        inner.input_masks = {x: masks[0]}
        (x,) = inner.call(build, x)
        masks = [*inner.output_masks, None]
    layer.set_masks(masks[0])
    return x
