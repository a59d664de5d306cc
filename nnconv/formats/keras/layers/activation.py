"""Activations that are layers of their own."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf
from typing import Any

from nnconv import ops
from nnconv.formats.keras.activations import activate
from nnconv.formats.keras.layer import Layer
from nnconv.formats.keras.registry import keras_layer
from nnconv.ir import FLOAT32, Value
from nnconv.ops import Builder


def _number(option: Any) -> float:
    """Some versions store a number as a serialised NumPy array."""
    while isinstance(option, dict):
        option = option.get("config", option)["value"]
    return float(option)


@keras_layer("Activation")
def named_activation(layer: Layer, build: Builder, x: Value, *, activation: Any) -> Value:
    y = activate(layer, build, x, activation)
    return build.Identity(x) if y is x else y


@keras_layer("ReLU")
def relu(
    layer: Layer,
    build: Builder,
    x: Value,
    *,
    max_value: Any = None,
    negative_slope: Any = 0.0,
    threshold: Any = 0.0,
) -> Value:
    high = inf if max_value is None else _number(max_value)
    slope, threshold = _number(negative_slope), _number(threshold)
    if threshold:
        above = build.Mul(x, build.cast(build.Greater(x, threshold), FLOAT32))
        y = above if high == inf else build.Clip(above, low=0.0, high=high)
        return build.Add(y, build.Mul(build.Min(build.Sub(x, threshold), 0), slope)) if slope else y
    if not slope:
        return build.Relu(x) if high == inf else build.Clip(x, low=0.0, high=high)
    y = build.LeakyRelu(x, alpha=slope)
    return y if high == inf else build.Clip(y, high=high)


@keras_layer("LeakyReLU")
def leaky_relu(
    layer: Layer, build: Builder, x: Value, *, alpha: Any = 0.3, negative_slope: Any = None
) -> Value:
    return build.LeakyRelu(x, alpha=_number(alpha if negative_slope is None else negative_slope))


@keras_layer("ELU")
def elu(layer: Layer, build: Builder, x: Value, *, alpha: Any = 1.0) -> Value:
    return build.Elu(x, alpha=_number(alpha))


@keras_layer("ThresholdedReLU")
def thresholded_relu(layer: Layer, build: Builder, x: Value, *, theta: Any = 1.0) -> Value:
    return build.Mul(x, build.cast(build.Greater(x, _number(theta)), FLOAT32))


@keras_layer("PReLU", weights=lambda config: ["alpha"])
def prelu(
    layer: Layer, build: Builder, x: Value, *, shared_axes: Sequence[int] | None = None
) -> Value:
    shape = list(x.shape[1:])
    for axis in shared_axes or ():
        shape[axis - 1] = 1
    return build.PRelu(x, layer.weight("alpha", *shape))


@keras_layer("Softmax")
def softmax(layer: Layer, build: Builder, x: Value, *, axis: int | Sequence[int] = -1) -> Value:
    axes = [ops.normal_axis(one, x.rank) for one in ([axis] if isinstance(axis, int) else axis)]
    if len(axes) == 1:
        return build.Softmax(x, axis=axes[0])
    powers = build.Exp(build.Sub(x, build.reduce("max", x, axes)))
    return build.Div(powers, build.reduce("sum", powers, axes))
