"""Dense layers, and layers that act only in training."""

from __future__ import annotations

from typing import Any

from nnconv.errors import UnsupportedError
from nnconv.formats.keras.activations import activate
from nnconv.formats.keras.layer import Layer
from nnconv.formats.keras.layers.convolution import RANKS
from nnconv.formats.keras.registry import keras_layer
from nnconv.formats.keras.weight_roles import with_bias
from nnconv.ir import Value
from nnconv.ops import Builder


def refuse_training(training: Any) -> None:
    if training:
        raise UnsupportedError(
            "the model calls it with training=True, so its result is random or depends on the "
            "batch even at inference; save the model without that argument"
        )


@keras_layer("Dense", weights=with_bias("kernel"), ignores=("use_bias",))
def dense(layer: Layer, build: Builder, x: Value, *, units: int, activation: Any = None) -> Value:
    kernel = layer.weight("kernel", x.shape[-1], units)
    y = build.Dense(x, kernel.transpose(1, 0), layer.weight_or("bias", 0, units))
    return activate(layer, build, y, activation)


@keras_layer(
    "Dropout",
    *[f"SpatialDropout{rank}" for rank in RANKS],
    ignores=("rate", "noise_shape", "data_format"),
    takes_integers=True,
)
def dropout(layer: Layer, build: Builder, x: Value, *, training: Any = None) -> Value:
    refuse_training(training and layer.config.get("rate"))
    return build.Identity(x)
