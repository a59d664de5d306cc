"""Activations and arithmetic."""

from __future__ import annotations

from functools import reduce
from math import log

from nnconv import ops
from nnconv.formats.ncnn.file.vocabulary import LARGEST
from nnconv.formats.ncnn.lift.registry import NcnnNode, blob_rank, core_axis, exact, lifts
from nnconv.ir import FLOAT32, Op, Value
from nnconv.ir.types import differ
from nnconv.ops import Builder

# The op, and its attributes as parameters 0, 1, ... with their defaults.
_ACTIVATIONS: dict[str, tuple[Op, dict[str, float]]] = {
    "AbsVal": (ops.Abs, {}),
    "BNLL": (ops.Softplus, {}),
    "CELU": (ops.Celu, {"alpha": 1.0}),
    "Clip": (ops.Clip, {"low": -LARGEST, "high": LARGEST}),
    "ELU": (ops.Elu, {"alpha": 0.1}),
    "Erf": (ops.Erf, {}),
    "HardSigmoid": (ops.HardSigmoid, {"alpha": 0.2, "beta": 0.5}),
    "HardSwish": (ops.HardSwish, {"alpha": 0.2, "beta": 0.5}),
    "Mish": (ops.Mish, {}),
    "ReLU": (ops.LeakyRelu, {"alpha": 0.0}),
    "SELU": (ops.Selu, {"alpha": 1.67326324, "gamma": 1.050700987}),
    "Sigmoid": (ops.Sigmoid, {}),
    "Softplus": (ops.Softplus, {}),
    "Swish": (ops.Swish, {}),
    "TanH": (ops.Tanh, {}),
}
_FUSED = {1: "ReLU", 2: "ReLU", 3: "Clip", 4: "Sigmoid", 5: "Mish", 6: "HardSwish"}
_UNARY_NAMES = """Abs Neg Floor Ceil Square Sqrt Rsqrt Exp Log Sin Cos Tan Asin Acos Atan
Reciprocal Tanh Log Round Trunc Sign"""
_UNARY = _UNARY_NAMES.split()
_LOG10, _SIGN = 17, 20
_BINARY = {0: "Add", 1: "Sub", 2: "Mul", 3: "Div", 4: "Max", 5: "Min", 6: "Pow"}
_REVERSED = {7: "Sub", 8: "Div", 9: "Pow"}


def _activate(build: Builder, x: Value, kind: str, numbers: list[float]) -> Value:
    op, defaults = _ACTIVATIONS[kind]
    attrs = dict(zip(defaults, numbers[: len(defaults)], strict=True))
    exact(
        kind not in ("HardSigmoid", "HardSwish") or attrs["alpha"] > 0, "its slope is not positive"
    )
    exact(kind != "Clip" or attrs["low"] <= attrs["high"], "its bounds are in the wrong order")
    exact(kind != "CELU" or attrs["alpha"] > 0, "its alpha is not positive")
    if kind == "ReLU" and not attrs["alpha"]:
        return build.Relu(x)
    return build.emit(op, [x], attrs)[0]


def fused_activation(layer: NcnnNode, build: Builder, y: Value) -> Value:
    code, numbers = layer(9), layer.numbers(10)
    exact(not code or code in _FUSED, f"ncnn has no activation {code}")
    return _activate(build, y, _FUSED[code], [0.0] if code == 1 else numbers) if code else y


@lifts(*_ACTIVATIONS)
def activation(layer: NcnnNode, build: Builder, x: Value) -> Value:
    layer.stays = layer.kind == "CELU"
    defaults = _ACTIVATIONS[layer.kind][1].values()
    return _activate(build, x, layer.kind, [layer.number(*pair) for pair in enumerate(defaults)])


@lifts("GELU")
def gelu(layer: NcnnNode, build: Builder, x: Value) -> Value:
    return build.Gelu(x, approximate=bool(layer(0)))


@lifts("PReLU")
def prelu(layer: NcnnNode, build: Builder, x: Value) -> Value:
    if layer(0) == 1:
        return build.LeakyRelu(x, alpha=layer.weight("slopes").numpy().item())
    layer.stays = True
    return build.PRelu(x, layer.per_channel("slopes", x))


@lifts("Dropout")
def dropout(layer: NcnnNode, build: Builder, x: Value) -> Value:
    scale = layer.number(0, 1.0)
    return build.Identity(x) if scale == 1 else build.Mul(x, scale)


@lifts("Noop", "DeepCopy")
def noop(layer: NcnnNode, build: Builder, *blobs: Value) -> list[Value]:
    return [build.Identity(x) for x in blobs[: layer.outputs]]


@lifts("Split")
def fan_out(layer: NcnnNode, build: Builder, x: Value) -> list[Value]:
    return [x] * layer.outputs


@lifts("Threshold", stays=True)
def threshold(layer: NcnnNode, build: Builder, x: Value) -> Value:
    return build.cast(build.Greater(x, layer.number(0)), FLOAT32)


@lifts("Power", "Exp", "Log", stays=True)
def of_a_line(layer: NcnnNode, build: Builder, x: Value) -> Value:
    scale, shift = layer.number(1, 1.0), layer.number(2)
    x = x if scale == 1 else build.Mul(x, scale)
    x = build.Add(x, shift) if shift else x
    if layer.kind == "Power":
        blob_rank(x, 1, 2, 3)
        return build.Pow(x, layer.number(0, 1.0))
    base = layer.number(0, -1.0)
    exact(base == -1 or (base > 0 and base != 1), "its base has no logarithm")
    factor = 1.0 if base == -1 else log(base)
    blob_rank(x, 1, 2, 3)
    if layer.kind == "Exp":
        return build.Exp(build.Mul(x, factor))
    return build.Div(build.Log(x), factor)


@lifts("UnaryOp")
def unary(layer: NcnnNode, build: Builder, x: Value) -> Value:
    code = layer(0)
    exact(0 <= code < len(_UNARY), f"nnconv has no rule for its operation {code}")
    layer.stays = code in (_LOG10, _SIGN)
    y: Value = getattr(build, _UNARY[code])(x)
    return build.Div(y, log(10)) if code == _LOG10 else y


def _aligned(build: Builder, x: Value, other: Value) -> Value:
    """ncnn aligns the outermost axes, but a vector that does not fit there goes innermost."""
    missing = other.rank - x.rank
    if missing <= 0:
        return x
    if x.rank == 2 and x.shape[1] not in (1, other.shape[1]):
        exact(differ(x.shape[1], other.shape[1]), "how it broadcasts depends on a free size")
        return build.unsqueeze(x, range(1, missing + 1))
    return build.unsqueeze(x, range(x.rank, other.rank))


@lifts("BinaryOp")
def binary(layer: NcnnNode, build: Builder, a: Value, b: Value | None = None) -> Value:
    code, scalar = layer(0), layer.number(2)
    name = _BINARY.get(code) or _REVERSED.get(code, "")
    exact(name, f"nnconv has no rule for its operation {code}")
    exact(bool(layer(1)) == (b is None), "its inputs do not suit its scalar mode")
    layer.stays = name == "Pow"
    operands = [a, scalar] if b is None else [_aligned(build, a, b), _aligned(build, b, a)]
    return getattr(build, name)(*(reversed(operands) if code in _REVERSED else operands))


@lifts("Eltwise")
def eltwise(layer: NcnnNode, build: Builder, *blobs: Value) -> Value:
    code, factors = layer(0), layer.numbers(1)
    is_even = len(blobs) > 1 and not any(x.type.contradicts(blobs[0].type) for x in blobs)
    exact(is_even, "it needs two or more inputs of one shape")
    layer.stays = len(blobs) > 2 or bool(factors)
    if code == 1 and factors:
        blobs = tuple(build.Mul(x, factors[index]) for index, x in enumerate(blobs))
    return reduce({0: build.Mul, 1: build.Add, 2: build.Max}[code], blobs)


@lifts("Softmax")
def softmax(layer: NcnnNode, build: Builder, x: Value) -> Value:
    layer.read.add(1)
    layer.stays = x.rank == 2  # where the rank is only assumed, its axis must stay as it is written
    return build.Softmax(x, axis=core_axis(layer(0), x))
