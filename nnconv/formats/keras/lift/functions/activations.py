"""Activations and normalisations as functions."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

from nnconv import ops
from nnconv.formats.keras.lift.activations import ACTIVATIONS, activate, log_softmax, softmax
from nnconv.formats.keras.lift.functions.arguments import (
    axes_of,
    choice,
    floats,
    integer,
    is_channels_first,
    number,
    numbers,
    on_axis,
)
from nnconv.formats.keras.lift.functions.arithmetic import where
from nnconv.formats.keras.lift.functions.table import function
from nnconv.ir import Value
from nnconv.ops import Builder, replaced
from nnconv.ops.library import activations


def _activation(families: str, names: str) -> None:
    for name in names.split():
        function(f"{families}.{name}")(_as_function(name))


def _as_function(name: str) -> Callable[..., Value]:
    """It takes any tensor, and constant numbers for the activation's other parameters."""
    formula = ACTIVATIONS[name]

    def plain(item: Any) -> float | None:
        return None if item is None else number(item)

    @wraps(formula)
    def apply(build: Builder, x: Any, *args: Any, **options: Any) -> Value:
        if not args and not options:
            return ACTIVATIONS[name](build, floats(build, x))  # which a plug-in may have replaced
        named = {key: plain(item) for key, item in options.items()}
        return formula(build, floats(build, x), *map(plain, args), **named)

    return apply


_ALL = "tf,K,ops,activations"

_activation(
    _ALL, "linear exponential softplus softsign sparse_plus mish swish silu hard_silu hard_swish"
)
_activation(_ALL, "sigmoid log_sigmoid sparse_sigmoid tanh hard_tanh tanh_shrink")
_activation(_ALL, "relu relu6 leaky_relu elu celu selu")
_activation("ops,activations", "soft_shrink hard_shrink squareplus glu")
_activation("tf,activations", "gelu")
function("ops.gelu")(
    lambda build, x, approximate=True: build.Gelu(floats(build, x), approximate=bool(approximate))
)
function("K.hard_sigmoid")(lambda build, x: activate(build, floats(build, x), "hard_sigmoid", 2))


@function("ops,activations.hard_sigmoid")
def hard_sigmoid(build: Builder, x: Any, *, generation: int) -> Value:
    return activate(build, floats(build, x), "hard_sigmoid", generation)


@function("tf.silu tf.swish")
def swish(build: Builder, x: Any, beta: Any = 1.0) -> Value:
    return activations.swish(build, floats(build, x), 1.0 if beta == 1 else floats(build, beta))


@function("ops,activations.threshold")
def above_threshold(build: Builder, x: Any, threshold: Any, default_value: Any) -> Value:
    return where(build, build.Greater(floats(build, x), number(threshold)), x, default_value)


@function("tf.crelu")
def crelu(build: Builder, x: Any, axis: Any = -1) -> Value:
    value = floats(build, x)
    return build.Relu(build.concat([value, build.Neg(value)], integer(axis)))


def _softmax(name: str, formula: Callable[..., Value]) -> None:
    @function(f"K,ops,activations.{name}")
    def apply(build: Builder, x: Any, axis: Any = -1) -> Value:
        value = floats(build, x)
        return formula(build, value, axes_of(value, axis))

    function(f"tf.{name}")(
        lambda build, x, axis=None: apply(build, x, -1 if axis is None else axis)
    )


_softmax("softmax", softmax)
_softmax("log_softmax", log_softmax)


@function("tf,K.bias_add")
def bias_add(build: Builder, x: Any, bias: Any, data_format: Any = None) -> Value:
    value, shift = numbers(build, x, bias)
    if is_channels_first(data_format):
        choice(shift.rank, "the rank of its bias", 1)
        shift = build.unsqueeze(shift, range(1, value.rank - 1))
    return build.Add(value, shift)


@function("tf.batch_normalization")
def batch_norm(
    build: Builder, x: Any, mean: Any, variance: Any, offset: Any, scale: Any, variance_epsilon: Any
) -> Value:
    factor = build.Rsqrt(build.Add(floats(build, variance), number(variance_epsilon)))
    factor = factor if scale is None else build.Mul(factor, floats(build, scale))
    y = build.Mul(build.Sub(floats(build, x), floats(build, mean)), factor)
    return y if offset is None else build.Add(y, floats(build, offset))


@function("ops.batch_normalization")
def batch_norm_along(
    build: Builder,
    x: Any,
    mean: Any,
    variance: Any,
    axis: Any,
    offset: Any = None,
    scale: Any = None,
    epsilon: Any = 1e-3,
) -> Value:
    value, along = on_axis(build, floats(build, x), axis)
    shape = replaced((1,) * value.rank, along, -1)
    vectors = [
        None if v is None else build.reshape(floats(build, v), shape)
        for v in (mean, variance, offset, scale)
    ]
    return batch_norm(build, value, *vectors, epsilon)  # type: ignore[call-arg]


@function("ops.batch_norm")
def batch_norm_operation(
    build: Builder,
    x: Any,
    mean: Any,
    variance: Any,
    offset: Any = None,
    scale: Any = None,
    *,
    axis: Any = -1,
    epsilon: Any = 1e-3,
) -> Value:
    """The stored operation has its axis in its config, and not among its arguments."""
    return batch_norm_along(build, x, mean, variance, axis, offset, scale, epsilon)


@function("ops.rms_normalization ops.rms_norm")
def rms_norm(
    build: Builder, x: Any, scale: Any = None, axis: Any = -1, epsilon: Any = None
) -> Value:
    value, gamma = floats(build, x), None if scale is None else floats(build, scale)
    floor = 1e-7 if epsilon is None else number(epsilon)
    return ops.normalize(build, value, axes_of(value, axis), floor, gamma, centred=False)


@function("ops.layer_normalization ops.layer_norm")
def layer_norm(
    build: Builder, x: Any, gamma: Any = None, beta: Any = None, axis: Any = -1, epsilon: Any = None
) -> Value:
    value = floats(build, x)
    axes = axes_of(value, axis)
    shape = [length if each in axes else 1 for each, length in enumerate(value.shape)]

    def along_axes(parameter: Any) -> Value | None:
        if parameter is None:
            return None
        given = floats(build, parameter)
        return given if given.rank == value.rank else build.reshape(given, shape)

    floor = 1e-7 if epsilon is None else number(epsilon)
    return ops.normalize(build, value, axes, floor, along_axes(gamma), along_axes(beta))
