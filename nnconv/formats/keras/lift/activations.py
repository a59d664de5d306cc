"""Activation functions by the names that Keras stores. As functions, some take further numbers."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf
from typing import Any

from nnconv.errors import UnsupportedError
from nnconv.formats.keras.model import releases
from nnconv.installed import look_up
from nnconv.ir import FLOAT32, Value
from nnconv.ops import Builder
from nnconv.ops.library.activations import thresholded
from nnconv.ops.library.algebra import log_sum_exp
from nnconv.ops.library.indexing import split_evenly


def relu(
    build: Builder,
    x: Value,
    alpha: float = 0.0,
    max_value: float | None = None,
    threshold: float = 0.0,
) -> Value:
    high = inf if max_value is None else max_value
    if threshold:
        above = thresholded(build, x, threshold)
        y = above if high == inf else build.Clip(above, low=0.0, high=high)
        return build.Add(y, build.Mul(build.Min(build.Sub(x, threshold), 0), alpha)) if alpha else y
    if not alpha:
        return build.Relu(x) if high == inf else build.Clip(x, low=0.0, high=high)
    y = build.LeakyRelu(x, alpha=alpha)
    return y if high == inf else build.Clip(y, high=high)


def _celu(build: Builder, x: Value, alpha: float = 1.0) -> Value:
    return build.Elu(x) if alpha == 1 else build.Celu(x, alpha=alpha)


def _glu(build: Builder, x: Value, axis: float = -1) -> Value:
    linear, gate = split_evenly(build, x, 2, int(axis))
    return build.Mul(linear, build.Sigmoid(gate))


def _soft_shrink(build: Builder, x: Value, threshold: float = 0.5) -> Value:
    return build.Sub(x, build.Clip(x, low=-threshold, high=threshold))


def _hard_shrink(build: Builder, x: Value, threshold: float = 0.5) -> Value:
    return build.Mul(x, build.cast(build.Greater(build.Abs(x), threshold), FLOAT32))


def _squareplus(build: Builder, x: Value, b: float = 4) -> Value:
    return build.Mul(build.Add(x, build.Sqrt(build.Add(build.Square(x), b))), 0.5)


def softmax(build: Builder, x: Value, axes: Sequence[int]) -> Value:
    if len(axes) == 1:
        return build.Softmax(x, axis=axes[0])
    powers = build.Exp(build.Sub(x, build.reduce("max", x, axes)))
    return build.Div(powers, build.reduce("sum", powers, axes))


def log_softmax(build: Builder, x: Value, axes: Sequence[int]) -> Value:
    if len(axes) == 1:
        return build.LogSoftmax(x, axis=axes[0])
    return build.Sub(x, log_sum_exp(build, x, axes))


def _sparse_plus(build: Builder, x: Value) -> Value:
    bend = build.Square(build.HardSigmoid(x, alpha=0.5))
    return build.Add(bend, build.Relu(build.Sub(x, 1)))


def _sparsemax(build: Builder, x: Value) -> Value:
    """The threshold is the largest (sum - 1) / count over the sets of the largest elements."""
    if releases.SPARSEMAX_IS_FAULTY.holds(build.graph):
        raise UnsupportedError("sparsemax has a faulty threshold in Keras before 3.16")
    row = build.unsqueeze(x, [-2])
    chosen = build.cast(build.GreaterOrEqual(row, build.unsqueeze(x, [-1])), FLOAT32)
    total, count = (build.reduce("sum", y, [-1], False) for y in (build.Mul(chosen, row), chosen))
    threshold = build.reduce("max", build.Div(build.Sub(total, 1), count), [-1])
    return build.Relu(build.Sub(x, threshold))


ACTIVATIONS: dict[str, Any] = {
    "linear": lambda build, x: x,
    "relu": relu,
    "relu6": lambda build, x: build.Clip(x, low=0.0, high=6.0),
    "leaky_relu": lambda build, x, alpha=0.2: build.LeakyRelu(x, alpha=alpha),
    "elu": lambda build, x, alpha=1.0: build.Elu(x, alpha=alpha),
    "celu": _celu,
    "selu": lambda build, x: build.Selu(x),
    "gelu": lambda build, x, approximate=False: build.Gelu(x, approximate=bool(approximate)),
    "glu": _glu,
    "silu": lambda build, x: build.Swish(x),
    "hard_silu": lambda build, x: build.HardSwish(x),
    "mish": lambda build, x: build.Mish(x),
    "sigmoid": lambda build, x: build.Sigmoid(x),
    "hard_sigmoid": lambda build, x: build.HardSigmoid(x, alpha=1 / 6),
    "sparse_sigmoid": lambda build, x: build.HardSigmoid(x, alpha=0.5),
    "log_sigmoid": lambda build, x: build.Neg(build.Softplus(build.Neg(x))),
    "tanh": lambda build, x: build.Tanh(x),
    "hard_tanh": lambda build, x: build.Clip(x, low=-1.0, high=1.0),
    "tanh_shrink": lambda build, x: build.Sub(x, build.Tanh(x)),
    "soft_shrink": _soft_shrink,
    "hard_shrink": _hard_shrink,
    "softplus": lambda build, x: build.Softplus(x),
    "sparse_plus": _sparse_plus,
    "squareplus": _squareplus,
    "softsign": lambda build, x: build.Softsign(x),
    "exponential": lambda build, x: build.Exp(x),
    "softmax": lambda build, x: build.Softmax(x, axis=x.rank - 1),
    "log_softmax": lambda build, x: build.LogSoftmax(x, axis=x.rank - 1),
    "sparsemax": _sparsemax,
}
# TensorFlow's own names, and custom functions that everybody defines in the same way.
_SYNONYMS = {
    "_relu6": "relu6",
    "swish": "silu",
    "swish_f32": "silu",
    "hard_swish": "hard_silu",
    "_hard_swish": "hard_silu",
    "softmax_v2": "softmax",
    "log_softmax_v2": "log_softmax",
}
ACTIVATIONS |= {synonym: ACTIVATIONS[name] for synonym, name in _SYNONYMS.items()}

_DEFINED_IN_SEVERAL_WAYS = ("gelu", "hard_sigmoid", "leaky_relu", "elu", "celu", "glu")
_LAYERS = ("Activation", "ReLU", "LeakyReLU", "ELU", "ThresholdedReLU", "Softmax")


def activation_name(activation: Any) -> str | None:
    """The key in ACTIVATIONS of a name or a serialised function, if it has one."""
    if isinstance(activation, dict) and activation.get("class_name") == "function":
        name = str(activation.get("config"))
        is_custom = not str(activation.get("module")).startswith(
            ("keras", "tf_keras", "tensorflow")
        )
    else:
        name, is_custom = str(activation or "linear"), False
    if look_up(ACTIVATIONS, name) and not (is_custom and name in _DEFINED_IN_SEVERAL_WAYS):
        return name
    registered = name.rpartition(">")[2]
    return registered if registered in ACTIVATIONS.keys() - _DEFINED_IN_SEVERAL_WAYS else None


def is_layer(activation: Any) -> bool:
    return isinstance(activation, dict) and activation.get("class_name") in _LAYERS


def check_activation(activation: Any) -> None:
    if is_layer(activation) or activation_name(activation):
        return
    if isinstance(activation, dict):
        kind = activation.get("class_name")
        activation = activation.get("config") if kind == "function" else kind
    raise UnsupportedError(
        f"its activation {activation!r} is unknown; "
        "a --plugin can define it with nnconv.keras_activation"
    )


def activate(build: Builder, x: Value, activation: Any, generation: int) -> Value:
    name = activation_name(activation)
    if name == "hard_sigmoid" and generation < 3:
        return build.HardSigmoid(x, alpha=0.2)
    if name == "gelu" and releases.GELU_IS_CUSTOM.holds(build.graph):
        build.graph.info.note(
            "'gelu' is a custom function in this release of Keras, and is taken as the exact GELU; "
            "the tanh form differs from that by up to 0.0005"
        )
    return ACTIVATIONS[name or activation](build, x)
