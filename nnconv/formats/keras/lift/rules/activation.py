"""Activations that are layers of their own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnconv import ops
from nnconv.errors import ModelError
from nnconv.formats.keras.lift import activations
from nnconv.formats.keras.lift.layer import KerasLayer, keras_layer
from nnconv.formats.keras.lift.masks import passed_on
from nnconv.formats.keras.model import releases
from nnconv.ir import FLOAT32, Value
from nnconv.ops import Builder
from nnconv.ops.library.activations import thresholded
from nnconv.ops.library.attention import mask_scores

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
def named_activation(layer: KerasLayer, build: Builder, x: Value, *, activation: Any) -> Value:
    y = layer.activate(build, x, activation)
    return build.Identity(x) if y is x else y


@keras_layer("ReLU")
def relu(
    layer: KerasLayer,
    build: Builder,
    x: Value,
    *,
    max_value: Any = None,
    negative_slope: Any = 0.0,
    threshold: Any = 0.0,
) -> Value:
    if mask := layer.input_masks.get(x):
        layer.set_masks(passed_on(build, mask, releases.RELU_ENDS_MASKS))
    high = None if max_value is None else _number(max_value)
    return activations.relu(build, x, _number(negative_slope), high, _number(threshold))


@keras_layer("LeakyReLU", keeps_mask=True)
def leaky_relu(
    layer: KerasLayer, build: Builder, x: Value, *, alpha: Any = 0.3, negative_slope: Any = None
) -> Value:
    return build.LeakyRelu(x, alpha=_number(alpha if negative_slope is None else negative_slope))


@keras_layer("ELU", keeps_mask=True)
def elu(layer: KerasLayer, build: Builder, x: Value, *, alpha: Any = 1.0) -> Value:
    return build.Elu(x, alpha=_number(alpha))


@keras_layer("ThresholdedReLU", keeps_mask=True)
def thresholded_relu(layer: KerasLayer, build: Builder, x: Value, *, theta: Any = 1.0) -> Value:
    return thresholded(build, x, _number(theta))


@keras_layer("PReLU", weights=lambda config: ["alpha"], keeps_mask=True)
def prelu(
    layer: KerasLayer, build: Builder, x: Value, *, shared_axes: Sequence[int] | None = None
) -> Value:
    shape = list(x.shape[1:])
    for axis in shared_axes or ():
        shape[axis - 1] = 1
    return build.PRelu(x, layer.weight("alpha", *shape))


@keras_layer("Softmax", keeps_mask=True)
def softmax(
    layer: KerasLayer,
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
        if mask and releases.SOFTMAX_IGNORES_MASKS.followed(build.graph):
            mask = None
    elif robust_masking or (is_recent and not releases.SOFTMAX_ADDS_FLOAT_MASKS.holds(build.graph)):
        mask = build.Greater(mask, 0.5)
    if robust_masking and mask is not None:
        x = build.Mul(x, build.cast(mask, FLOAT32))
    zeroes = is_recent and mask is not None and not releases.SOFTMAX_SPREADS.followed(build.graph)
    return masked_softmax(build, x, axes_of(axis, x), mask, zeroes)


def masked_softmax(
    build: Builder, x: Value, axes: list[int], mask: Value | None, zeroes: bool
) -> Value:
    """The mask broadcasts from the right. With `zeroes`, a row that it hides whole gives zeros."""
    if mask is not None:
        kept = build.cast(mask, FLOAT32)
        x = build.Add(x, mask_scores(build, kept, MASK_PENALTY))
    y = activations.softmax(build, x, axes)
    return build.Mul(y, kept) if zeroes and mask is not None else y
