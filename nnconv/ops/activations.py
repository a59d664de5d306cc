"""Activation functions. Each has its formula in simpler ops, for targets that lack it."""

from __future__ import annotations

from math import inf, pi, sqrt
from typing import TYPE_CHECKING

import numpy as np

from nnconv.ir import Trait, Type, Value
from nnconv.ops.define import op
from nnconv.ops.elementwise import binary, unary

if TYPE_CHECKING:
    from nnconv.ops.builder import Builder


def _leaky(build: Builder, x: Value, alpha: Value | float) -> Value:
    return build.Add(build.Relu(x), build.Mul(build.Min(x, 0), alpha))


def _clip(build: Builder, x: Value, low: float, high: float) -> Value:
    x = x if low == -inf else build.Max(x, low)
    return build.Identity(x) if high == inf else build.Min(x, high)


def _elu(build: Builder, x: Value, alpha: float) -> Value:
    return build.Add(build.Relu(x), build.Mul(build.Sub(build.Exp(build.Min(x, 0)), 1), alpha))


def _gelu(build: Builder, x: Value, approximate: bool) -> Value:
    if approximate:
        cubic = build.Mul(x, build.Add(build.Mul(build.Square(x), 0.044715), 1))
        gate = build.Tanh(build.Mul(cubic, sqrt(2 / pi)))
    else:
        gate = build.Erf(build.Mul(x, sqrt(0.5)))
    return build.Mul(build.Mul(x, 0.5), build.Add(gate, 1))


def _softplus(build: Builder, x: Value) -> Value:
    return build.Add(build.Relu(x), build.Log(build.Add(build.Exp(build.Neg(build.Abs(x))), 1)))


def _hard_sigmoid(build: Builder, x: Value, alpha: float, beta: float) -> Value:
    return build.Clip(build.Add(build.Mul(x, alpha), beta), low=0.0, high=1.0)


def _log_softmax(build: Builder, x: Value, axis: int) -> Value:
    shifted = build.Sub(x, build.reduce("max", x, [axis]))
    return build.Sub(shifted, build.Log(build.reduce("sum", build.Exp(shifted), [axis])))


def _softmax(build: Builder, x: Value, axis: int) -> Value:
    powers = build.Exp(build.Sub(x, build.reduce("max", x, [axis])))
    return build.Div(powers, build.reduce("sum", powers, [axis]))


Relu = unary("Relu", "max(x, 0)", lambda x: np.maximum(x, 0))
LeakyRelu = unary("LeakyRelu", "x if x > 0, else alpha * x.", None, _leaky, alpha=0.01)
PRelu = binary("PRelu", "a if a > 0, else a * b. The slopes b broadcast.", None, _leaky)
Clip = unary("Clip", "min(max(x, low), high)", None, _clip, low=-inf, high=inf)
Sigmoid = unary("Sigmoid", "1 / (1 + exp(-x))", lambda x: 1 / (1 + np.exp(-x)))
HardSigmoid = unary(
    "HardSigmoid", "clip(alpha * x + beta, 0, 1)", None, _hard_sigmoid, alpha=0.2, beta=0.5
)
HardSwish = unary(
    "HardSwish",
    "x * clip(alpha * x + beta, 0, 1)",
    None,
    lambda build, x, **line: build.Mul(x, build.HardSigmoid(x, **line)),
    alpha=1 / 6,
    beta=0.5,
)
Swish = unary(
    "Swish",
    "x * sigmoid(x), also called SiLU.",
    None,
    lambda build, x: build.Mul(x, build.Sigmoid(x)),
)
Elu = unary("Elu", "x if x > 0, else alpha * (exp(x) - 1).", None, _elu, alpha=1.0)
Selu = unary(
    "Selu",
    "gamma * x if x > 0, else gamma * alpha * (exp(x) - 1).",
    None,
    lambda build, x, alpha, gamma: build.Mul(build.Elu(x, alpha=alpha), gamma),
    alpha=1.6732632423543772,
    gamma=1.0507009873554805,
)
Celu = unary(
    "Celu",
    "max(x, 0) + min(alpha * (exp(x / alpha) - 1), 0)",
    None,
    lambda build, x, alpha: build.Add(
        build.Relu(x), build.Min(build.Mul(build.Sub(build.Exp(build.Div(x, alpha)), 1), alpha), 0)
    ),
    alpha=1.0,
)
Gelu = unary(
    "Gelu",
    "x * (1 + erf(x / sqrt(2))) / 2, or if `approximate` its form with tanh.",
    None,
    _gelu,
    approximate=False,
)
Softplus = unary("Softplus", "log(1 + exp(x))", None, _softplus)
Softsign = unary(
    "Softsign", "x / (1 + |x|)", None, lambda build, x: build.Div(x, build.Add(build.Abs(x), 1))
)
Mish = unary(
    "Mish",
    "x * tanh(softplus(x))",
    None,
    lambda build, x: build.Mul(x, build.Tanh(build.Softplus(x))),
)


@op(Trait.ANY_LAYOUT, axis_attrs=("axis",), expand=_softmax)
def Softmax(x: Value, *, axis: int) -> Type:
    """exp(x) / sum(exp(x)) along `axis`."""
    return x.type


@op(Trait.ANY_LAYOUT, axis_attrs=("axis",), expand=_log_softmax)
def LogSoftmax(x: Value, *, axis: int) -> Type:
    """x - log(sum(exp(x))) along `axis`."""
    return x.type
