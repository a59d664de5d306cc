"""Activations that are layers of their own."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf
from typing import TYPE_CHECKING, Any

import numpy as np

from nnconv import ops
from nnconv.errors import ModelError
from nnconv.formats.keras.lift.activations import activate
from nnconv.formats.keras.lift.layer import Layer
from nnconv.formats.keras.lift.masks import passed_on
from nnconv.formats.keras.lift.registry import keras_layer
from nnconv.formats.keras.model import releases
from nnconv.ir import FLOAT32, Value
from nnconv.ops import Builder

if TYPE_CHECKING:
    from numpy.typing import NDArray

MASK_PENALTY = -1e9


def numbers(option: Any) -> NDArray[Any]:
    """Some versions store numbers as a serialised NumPy array or tensor."""
    while isinstance(option, dict):
        option = option.get("config", option)["value"]
    if option is None:
        raise ModelError("one of its numbers is missing")
    return np.asarray(option, FLOAT32)


def _number(option: Any) -> float:
    return float(numbers(option))


def axes_of(axis: int | Sequence[int], x: Value) -> list[int]:
    return [ops.normal_axis(one, x.rank) for one in ([axis] if isinstance(axis, int) else axis)]


@keras_layer("Activation", keeps_mask=True)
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
    if mask := layer.input_masks.get(x):
        layer.set_masks(passed_on(build, mask, releases.RELU_ENDS_MASKS))
    high = inf if max_value is None else _number(max_value)
    return rectified(build, x, _number(negative_slope), high, _number(threshold))


def rectified(build: Builder, x: Value, slope: float, high: float, threshold: float) -> Value:
    if threshold:
        above = build.Mul(x, build.cast(build.Greater(x, threshold), FLOAT32))
        y = above if high == inf else build.Clip(above, low=0.0, high=high)
        return build.Add(y, build.Mul(build.Min(build.Sub(x, threshold), 0), slope)) if slope else y
    if not slope:
        return build.Relu(x) if high == inf else build.Clip(x, low=0.0, high=high)
    y = build.LeakyRelu(x, alpha=slope)
    return y if high == inf else build.Clip(y, high=high)


@keras_layer("LeakyReLU", keeps_mask=True)
def leaky_relu(
    layer: Layer, build: Builder, x: Value, *, alpha: Any = 0.3, negative_slope: Any = None
) -> Value:
    return build.LeakyRelu(x, alpha=_number(alpha if negative_slope is None else negative_slope))


@keras_layer("ELU", keeps_mask=True)
def elu(layer: Layer, build: Builder, x: Value, *, alpha: Any = 1.0) -> Value:
    return build.Elu(x, alpha=_number(alpha))


@keras_layer("ThresholdedReLU", keeps_mask=True)
def thresholded_relu(layer: Layer, build: Builder, x: Value, *, theta: Any = 1.0) -> Value:
    return build.Mul(x, build.cast(build.Greater(x, _number(theta)), FLOAT32))


@keras_layer("PReLU", weights=lambda config: ["alpha"], keeps_mask=True)
def prelu(
    layer: Layer, build: Builder, x: Value, *, shared_axes: Sequence[int] | None = None
) -> Value:
    shape = list(x.shape[1:])
    for axis in shared_axes or ():
        shape[axis - 1] = 1
    return build.PRelu(x, layer.weight("alpha", *shape))


@keras_layer("Softmax", keeps_mask=True)
def softmax(
    layer: Layer,
    build: Builder,
    x: Value,
    *,
    axis: int | Sequence[int] = -1,
    robust_masking: bool = False,
    mask: Any = None,
) -> Value:
    is_recent = layer.generation >= 3
    if not isinstance(mask, Value):
        mask = layer.mask(x)
        if mask and releases.SOFTMAX_IGNORES_MASKS.followed(build):
            mask = None
    elif robust_masking or (is_recent and not releases.SOFTMAX_ADDS_FLOAT_MASKS.holds(build)):
        mask = build.Greater(mask, 0.5)
    if robust_masking and mask is not None:
        x = build.Mul(x, build.cast(mask, FLOAT32))
    zeroes = is_recent and mask is not None and not releases.SOFTMAX_SPREADS.followed(build)
    return masked_softmax(build, x, axes_of(axis, x), mask, zeroes)


def masked_softmax(
    build: Builder, x: Value, axes: list[int], mask: Value | None, zeroes: bool
) -> Value:
    """The mask broadcasts from the right. With `zeroes`, a row that it hides whole gives zeros."""
    if mask is not None:
        kept = build.cast(mask, FLOAT32)
        x = build.Add(x, build.Mul(build.Sub(1, kept), MASK_PENALTY))
    if len(axes) == 1:
        y = build.Softmax(x, axis=axes[0])
    else:
        powers = build.Exp(build.Sub(x, build.reduce("max", x, axes)))
        y = build.Div(powers, build.reduce("sum", powers, axes))
    return build.Mul(y, kept) if zeroes and mask is not None else y
