"""Activation functions by the names that Keras stores."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nnconv.formats.keras.layer import Layer
from nnconv.ir import Value
from nnconv.ops import Builder

ACTIVATIONS: dict[str, Callable[[Builder, Value], Value]] = {
    "linear": lambda build, x: x,
    "relu": lambda build, x: build.Relu(x),
    "relu6": lambda build, x: build.Clip(x, low=0.0, high=6.0),
    "leaky_relu": lambda build, x: build.LeakyRelu(x, alpha=0.2),
    "elu": lambda build, x: build.Elu(x),
    "selu": lambda build, x: build.Selu(x),
    "gelu": lambda build, x: build.Gelu(x),
    "swish": lambda build, x: build.Swish(x),
    "silu": lambda build, x: build.Swish(x),
    "mish": lambda build, x: build.Mish(x),
    "sigmoid": lambda build, x: build.Sigmoid(x),
    "hard_sigmoid": lambda build, x: build.HardSigmoid(x, alpha=1 / 6),
    "tanh": lambda build, x: build.Tanh(x),
    "softplus": lambda build, x: build.Softplus(x),
    "softsign": lambda build, x: build.Softsign(x),
    "exponential": lambda build, x: build.Exp(x),
    "softmax": lambda build, x: build.Softmax(x, axis=x.rank - 1),
    "log_softmax": lambda build, x: build.LogSoftmax(x, axis=x.rank - 1),
}


def check_activation(activation: Any) -> list[str]:
    if activation is None or (isinstance(activation, str) and activation in ACTIVATIONS):
        return []
    return [f"its activation {activation!r} is unknown"]


def activate(layer: Layer, build: Builder, x: Value, activation: Any) -> Value:
    if activation == "hard_sigmoid" and layer.generation < 3:
        return build.HardSigmoid(x, alpha=0.2)
    return ACTIVATIONS[activation or "linear"](build, x)
