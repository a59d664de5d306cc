"""The custom layers of the models in `keras.applications`."""

from __future__ import annotations

from nnconv.formats.keras.lift.layer import KerasLayer, keras_layer
from nnconv.formats.keras.lift.rules.core import refuse_training
from nnconv.ir import Value
from nnconv.ops import Builder


@keras_layer("LayerScale", weights=lambda config: ["gamma"], ignores=("init_values",))
def layer_scale(layer: KerasLayer, build: Builder, x: Value, *, projection_dim: int) -> Value:
    return build.Mul(x, layer.weight("gamma", projection_dim))


@keras_layer("CustomScaleLayer", "Custom>CustomScaleLayer")
def scaled_sum(layer: KerasLayer, build: Builder, inputs: list[Value], *, scale: float) -> Value:
    shortcut, branch = inputs
    return build.Add(shortcut, build.Mul(branch, float(scale)))


@keras_layer("StochasticDepth", ignores=("drop_path_rate",))
def stochastic_depth(
    layer: KerasLayer, build: Builder, x: Value, *, training: object = None
) -> Value:
    refuse_training(training and layer.config.get("drop_path_rate"))
    return build.Identity(x)
