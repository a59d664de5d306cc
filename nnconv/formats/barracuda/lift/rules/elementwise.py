"""Activations, arithmetic, logic and reductions."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from nnconv.errors import UnsupportedError
from nnconv.formats.barracuda.file.codes import ACTIVATIONS
from nnconv.formats.barracuda.lift.registry import BarracudaLayer, barracuda_layer
from nnconv.ir import BOOL, Value
from nnconv.ir.types import broadcast
from nnconv.ops import Builder
from nnconv.sizes import product


@barracuda_layer("Activation")
def activation(layer: BarracudaLayer, build: Builder, x: Value, *others: Value) -> Value:
    name, alpha, beta = layer.fields.activation, layer.fields.alpha, layer.fields.beta
    if name not in ACTIVATIONS or name == "Hardmax":
        raise UnsupportedError(f"Barracuda itself cannot run its activation, {name}")
    if name == "Clip" and not alpha <= beta:
        raise UnsupportedError(f"it clips to a minimum of {alpha} and a maximum of {beta}")
    formulas: dict[str, Callable[[], Value]] = {
        "None": lambda: build.Identity(x),
        "Relu6": lambda: build.Clip(x, low=0.0, high=6.0),
        "Clip": lambda: build.Clip(x, low=alpha, high=beta),
        "Elu": lambda: build.Elu(x, alpha=alpha),
        "Selu": lambda: build.Selu(x, alpha=alpha, gamma=beta),
        "HardSigmoid": lambda: build.HardSigmoid(x, alpha=alpha, beta=beta),
        "LeakyRelu": lambda: (
            build.LeakyRelu(x, alpha=alpha) if alpha <= 1 else build.Max(x, build.Mul(x, alpha))
        ),
        "Pow": lambda: build.Pow(x, alpha),
        "PRelu": lambda: _prelu(build, x, *others),
        "Softmax": lambda: build.Softmax(x, axis=layer.axis),
        "LogSoftmax": lambda: build.LogSoftmax(x, axis=layer.axis),
    }
    return formulas[name]() if name in formulas else getattr(build, name)(x)


def _prelu(build: Builder, x: Value, slopes: Value) -> Value:
    """The slopes repeat along the flat data, whatever their shape."""
    for first in range(4, -1, -1):
        if product(x.shape[first:]) == product(slopes.shape):
            return build.PRelu(x, build.reshape(slopes, (*[1] * first, *x.shape[first:])))
    raise UnsupportedError("its slopes do not line up with the last axes of its input")


@barracuda_layer("Nop", "Dropout")
def identity(layer: BarracudaLayer, build: Builder, x: Value) -> Value:
    return build.Identity(x)


@barracuda_layer("ScaleBias")
def scale_bias(layer: BarracudaLayer, build: Builder, x: Value, scale: Value, bias: Value) -> Value:
    scale, bias = (build.reshape(dataset, (1, 1, 1, -1)) for dataset in (scale, bias))
    return build.Add(build.Mul(x, scale), bias)


@barracuda_layer("Add", "Sub", "Mul", "Div", "Pow", "Min", "Max")
def arithmetic(layer: BarracudaLayer, build: Builder, x: Value, *others: Value) -> Value:
    return reduce(getattr(build, layer.kind), others, x)


@barracuda_layer("Mean")
def mean(layer: BarracudaLayer, build: Builder, x: Value, *others: Value) -> Value:
    return build.Div(reduce(build.Add, others, x), 1 + len(others))


@barracuda_layer("Greater", "GreaterEqual", "Less", "LessEqual", "Equal")
def comparison(layer: BarracudaLayer, build: Builder, a: Value, b: Value) -> Value:
    name = layer.kind if layer.kind == "Equal" else layer.kind.replace("Equal", "OrEqual")
    return getattr(build, name)(a, b)


@barracuda_layer("And", "Or", "Xor")
def logic(layer: BarracudaLayer, build: Builder, a: Value, b: Value) -> Value:
    return getattr(build, layer.kind)(build.cast(a, BOOL), build.cast(b, BOOL))


@barracuda_layer("Not")
def negation(layer: BarracudaLayer, build: Builder, x: Value) -> Value:
    return build.Not(build.cast(x, BOOL))


@barracuda_layer("Where")
def where(layer: BarracudaLayer, build: Builder, condition: Value, a: Value, b: Value) -> Value:
    if a is b:  # how a half-precision file widens a constant, which should stay one
        return build.broadcast_to(a, broadcast([condition.shape, a.shape]))
    return build.Where(build.cast(condition, BOOL), a, b)


@barracuda_layer("Sign")
def sign(layer: BarracudaLayer, build: Builder, x: Value) -> Value:
    return build.Sign(x)


@barracuda_layer("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum")
def reduction(layer: BarracudaLayer, build: Builder, x: Value, *ignored: Value) -> Value:
    return build.reduce(layer.kind.removeprefix("Reduce").lower(), x, [layer.axis])


@barracuda_layer("ArgMax", "ArgMin")
def arg_extreme(layer: BarracudaLayer, build: Builder, x: Value, *ignored: Value) -> Value:
    return build.ArgMax(x if layer.kind == "ArgMax" else build.Neg(x), axis=layer.axis)
