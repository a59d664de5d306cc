"""Activations and normalisations as functions."""

from __future__ import annotations

from math import inf
from typing import Any

from nnconv.formats.keras.lift.activations import ACTIVATIONS
from nnconv.formats.keras.lift.functions.arguments import (
    axes_of,
    choice,
    floats,
    integer,
    is_channels_first,
    number,
    numbers,
    on_axis,
    tensor,
)
from nnconv.formats.keras.lift.functions.arithmetic import clip, unary, where
from nnconv.formats.keras.lift.functions.table import function
from nnconv.formats.keras.lift.layers.activation import rectified
from nnconv.ir import Value
from nnconv.ops import Builder, inverse, replaced
from nnconv.ops.library import algebra, indexing

_ALL = "tf,K,ops,activations"


def _named(name: str) -> None:
    """A function without options, which is the activation of the same name."""
    unary(f"{_ALL}.{name}", lambda build, x: ACTIVATIONS[name](build, x))


for _name in (
    "linear",
    "relu6",
    "selu",
    "swish",
    "silu",
    "mish",
    "sigmoid",
    "tanh",
    "softplus",
    "softsign",
    "exponential",
    "log_sigmoid",
    "hard_silu",
    "hard_swish",
    "hard_tanh",
    "tanh_shrink",
    "sparse_plus",
    "sparse_sigmoid",
):
    _named(_name)
unary("K.hard_sigmoid", lambda build, x: build.HardSigmoid(x, alpha=0.2))


@function("ops,activations.hard_sigmoid")
def hard_sigmoid(build: Builder, x: Any, *, generation: int) -> Value:
    return build.HardSigmoid(floats(build, x), alpha=0.2 if generation < 3 else 1 / 6)


@function("tf.silu tf.swish")
def swish(build: Builder, x: Any, beta: Any = 1.0) -> Value:
    y = floats(build, x)
    return (
        build.Swish(y)
        if beta == 1
        else build.Mul(y, build.Sigmoid(build.Mul(y, floats(build, beta))))
    )


@function(f"{_ALL}.relu")
def relu(
    build: Builder, x: Any, alpha: Any = 0.0, max_value: Any = None, threshold: Any = 0.0
) -> Value:
    high = inf if max_value is None else number(max_value)
    return rectified(build, floats(build, x), number(alpha), high, number(threshold))


function(f"{_ALL}.leaky_relu")(
    lambda build, x, alpha=0.2: build.LeakyRelu(floats(build, x), alpha=number(alpha))
)
function(f"{_ALL}.elu")(
    lambda build, x, alpha=1.0: build.Elu(floats(build, x), alpha=number(alpha))
)
function(f"{_ALL}.celu")(
    lambda build, x, alpha=1.0: build.Celu(floats(build, x), alpha=number(alpha))
)
function("tf,activations.gelu")(
    lambda build, x, approximate=False: build.Gelu(floats(build, x), approximate=bool(approximate))
)
function("ops.gelu")(
    lambda build, x, approximate=True: build.Gelu(floats(build, x), approximate=bool(approximate))
)


@function("ops,activations.soft_shrink")
def soft_shrink(build: Builder, x: Any, threshold: Any = 0.5) -> Value:
    return build.Sub(floats(build, x), clip(build, x, -number(threshold), threshold))


@function("ops,activations.hard_shrink")
def hard_shrink(build: Builder, x: Any, threshold: Any = 0.5) -> Value:
    return where(build, build.Greater(build.Abs(floats(build, x)), number(threshold)), x, 0.0)


@function("ops,activations.threshold")
def above_threshold(build: Builder, x: Any, threshold: Any, default_value: Any) -> Value:
    return where(build, build.Greater(floats(build, x), number(threshold)), x, default_value)


@function("ops,activations.squareplus")
def squareplus(build: Builder, x: Any, b: Any = 4) -> Value:
    y = floats(build, x)
    return build.Mul(build.Add(y, build.Sqrt(build.Add(build.Square(y), number(b)))), 0.5)


@function("tf.crelu")
def crelu(build: Builder, x: Any, axis: Any = -1) -> Value:
    value = floats(build, x)
    return build.Relu(build.concat([value, build.Neg(value)], integer(axis)))


@function("ops,activations.glu")
def glu(build: Builder, x: Any, axis: Any = -1) -> Value:
    value, gate = indexing.split_evenly(build, floats(build, x), 2, integer(axis))
    return build.Mul(value, build.Sigmoid(gate))


def _softmax(name: str, op: str) -> None:
    @function(f"K,ops,activations.{name}")
    def apply(build: Builder, x: Any, axis: Any = -1) -> Value:
        value = floats(build, x)
        *others, last = axes_of(value, axis)
        if not others:
            return getattr(build, op)(value, axis=last)
        kept = [each for each in range(value.rank) if each not in (*others, last)]
        moved = build.transpose(value, order := [*kept, *others, last])
        y = apply(build, build.reshape(moved, (*moved.shape[: len(kept)], -1)))
        return build.transpose(build.reshape(y, moved.shape), inverse(order))

    function(f"tf.{name}")(
        lambda build, x, axis=None: apply(build, x, -1 if axis is None else axis)
    )


_softmax("softmax", "Softmax")
_softmax("log_softmax", "LogSoftmax")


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
    value = floats(build, x)
    power = build.reduce("mean", build.Square(value), axes_of(value, axis))
    return batch_norm(build, value, 0.0, power, None, scale, 1e-7 if epsilon is None else epsilon)


@function("ops.layer_normalization ops.layer_norm")
def layer_norm(
    build: Builder, x: Any, gamma: Any = None, beta: Any = None, axis: Any = -1, epsilon: Any = None
) -> Value:
    value = floats(build, x)
    axes = axes_of(value, axis)
    shape = [length if each in axes else 1 for each, length in enumerate(value.shape)]
    offset, scale = (
        v
        if v is None or tensor(build, v).rank == value.rank
        else build.reshape(floats(build, v), shape)
        for v in (beta, gamma)
    )
    moments = build.reduce("mean", value, axes), algebra.variance(build, value, axes)
    return batch_norm(build, value, *moments, offset, scale, 1e-7 if epsilon is None else epsilon)
