"""Elementwise arithmetic, comparisons, logic and casts."""

from __future__ import annotations

import math
from math import inf

import numpy as np

from nnconv.errors import UnsupportedError
from nnconv.formats.frontend.whole_numbers import to_whole
from nnconv.formats.pt2.lift.operands import Scalar, numeric, promoted, tensor
from nnconv.formats.pt2.lift.registry import TorchNode, aten
from nnconv.ir import BOOL, FLOAT32, Value
from nnconv.ops import Builder
from nnconv.ops.library.infinities import is_infinite

_UNARY = {
    **{
        op.lower(): op
        for op in [
            "Abs",
            "Neg",
            "Sign",
            "Square",
            "Sqrt",
            "Rsqrt",
            "Reciprocal",
            "Exp",
            "Expm1",
            "Log",
            "Log1p",
            "Erf",
            "Sin",
            "Cos",
            "Tan",
            "Asin",
            "Acos",
            "Atan",
            "Sinh",
            "Cosh",
            "Tanh",
            "Asinh",
            "Acosh",
            "Atanh",
            "Sigmoid",
            "Relu",
            "Mish",
            "Selu",
        ]
    },
    "absolute": "Abs",
    "negative": "Neg",
    "sgn": "Sign",
    "special_erf": "Erf",
    "special_expit": "Sigmoid",
    "silu": "Swish",
    "hardswish": "HardSwish",
}
_BINARY = {
    **dict.fromkeys(["mul", "multiply"], "Mul"),
    **dict.fromkeys(["atan2", "arctan2"], "Atan2"),
    "maximum": "Max",
    "minimum": "Min",
    "remainder": "Mod",
    "fmod": "FMod",
}
_COMPARISONS = {
    **dict.fromkeys(["eq", "ne", "not_equal"], "Equal"),
    **dict.fromkeys(["lt", "less"], "Less"),
    **dict.fromkeys(["le", "less_equal"], "LessOrEqual"),
    **dict.fromkeys(["gt", "greater"], "Greater"),
    **dict.fromkeys(["ge", "greater_equal"], "GreaterOrEqual"),
}


def _operands(node: TorchNode, build: Builder, *given: Scalar) -> list[Value]:
    """In the type of the result. Booleans count as 0 and 1."""
    return [numeric(build, tensor(build, x, node.dtype)) for x in given]


def scaled(build: Builder, x: Value, factor: Scalar) -> Value:
    return x if factor == 1 else build.Mul(x, tensor(build, factor, x.dtype))


@aten(" ".join(_UNARY))
def unary(node: TorchNode, build: Builder, x: Value) -> Value:
    return getattr(build, _UNARY[node.op])(*_operands(node, build, x))


@aten("floor ceil trunc fix round")
def rounding(node: TorchNode, build: Builder, x: Value, *, decimals: int = 0) -> Value:
    if x.dtype.kind != "f" and not decimals:
        return x
    if node.op != "round":
        return to_whole(build, x, "Trunc" if node.op == "fix" else node.op.title())
    factor = 10.0**decimals
    return scaled(build, build.Round(scaled(build, build.cast(x, FLOAT32), factor)), 1 / factor)


@aten("frac")
def fraction(node: TorchNode, build: Builder, x: Value) -> Value:
    return build.Sub(x, to_whole(build, x, "Trunc"))


@aten("log2 log10")
def logarithm(node: TorchNode, build: Builder, x: Value) -> Value:
    return build.Mul(build.Log(build.cast(x, FLOAT32)), 1 / math.log(int(node.op[3:])))


@aten("exp2")
def power_of_two(node: TorchNode, build: Builder, x: Value) -> Value:
    return build.Exp(build.Mul(build.cast(x, FLOAT32), math.log(2)))


@aten("erfc")
def complementary_erf(node: TorchNode, build: Builder, x: Value) -> Value:
    return build.Sub(1, build.Erf(build.cast(x, FLOAT32)))


@aten("logit")
def logit(node: TorchNode, build: Builder, x: Value, *, eps: float | None = None) -> Value:
    x = x if eps is None else build.Clip(x, low=eps, high=1 - eps)
    return build.Log(build.Div(x, build.Sub(1, x)))


@aten("add sub subtract rsub")
def add(node: TorchNode, build: Builder, x: Scalar, *, other: Scalar, alpha: Scalar = 1) -> Value:
    a, b = _operands(node, build, *((other, x) if node.op == "rsub" else (x, other)))
    return (build.Add if node.op == "add" else build.Sub)(a, scaled(build, b, alpha))


@aten(" ".join(_BINARY))
def binary(node: TorchNode, build: Builder, x: Scalar, *, other: Scalar) -> Value:
    return getattr(build, _BINARY[node.op])(*_operands(node, build, x, other))


@aten("div divide true_divide floor_divide", choices={"rounding_mode": (None, "floor", "trunc")})
def divide(
    node: TorchNode, build: Builder, x: Scalar, *, other: Scalar, rounding_mode: str | None = None
) -> Value:
    a, b = _operands(node, build, x, other)
    if rounding_mode == "floor" or node.op == "floor_divide":
        return build.FloorDiv(a, b)
    y = build.Div(a, b)
    return to_whole(build, y, "Trunc") if rounding_mode and y.dtype.kind == "f" else y


@aten("pow")
def power(node: TorchNode, build: Builder, x: Scalar, *, exponent: Scalar) -> Value:
    return build.Pow(*_operands(node, build, x, exponent))


@aten("addcmul addcdiv")
def add_product(
    node: TorchNode, build: Builder, x: Value, *, tensor1: Value, tensor2: Value, value: Scalar = 1
) -> Value:
    x, a, b = _operands(node, build, x, tensor1, tensor2)
    term = build.Mul(a, b) if node.op == "addcmul" else build.Div(a, b)
    return build.Add(x, scaled(build, term, value))


@aten("lerp")
def interpolate(node: TorchNode, build: Builder, x: Value, *, end: Value, weight: Scalar) -> Value:
    return build.Add(x, scaled(build, build.Sub(end, x), weight))


@aten("hypot")
def hypotenuse(node: TorchNode, build: Builder, x: Value, *, other: Value) -> Value:
    return build.Sqrt(build.Add(*map(build.Square, _operands(node, build, x, other))))


@aten("clamp clip clamp_min clamp_max")
def clamp(
    node: TorchNode,
    build: Builder,
    x: Value,
    *,
    min: Scalar | None = None,
    max: Scalar | None = None,
) -> Value:
    (x,) = _operands(node, build, x)
    low, high = -inf if min is None else min, inf if max is None else max
    are_numbers = isinstance(low, int | float) and isinstance(high, int | float)
    if are_numbers and x.dtype.kind == "f" and low <= high:  # type: ignore[operator]
        return build.Clip(x, low=low, high=high)
    x = x if min is None else build.Max(x, tensor(build, min, x.dtype))
    return x if max is None else build.Min(x, tensor(build, max, x.dtype))


@aten(" ".join(_COMPARISONS))
def compare(node: TorchNode, build: Builder, x: Scalar, *, other: Scalar) -> Value:
    operands = [numeric(build, own) for own in promoted(build, x, other)]
    y = getattr(build, _COMPARISONS[node.op])(*operands)
    return build.Not(y) if node.op in ("ne", "not_equal") else y


@aten("logical_and logical_or logical_xor logical_not __and__ __or__ __xor__")
@aten("bitwise_and bitwise_or bitwise_xor bitwise_not")
def logic(node: TorchNode, build: Builder, x: Scalar, *, other: Scalar | None = None) -> Value:
    if node.dtype != BOOL and not node.op.startswith("logical"):
        raise UnsupportedError("it works on the bits of integers")
    op = node.op.strip("_").rpartition("_")[2].title()
    return getattr(build, op)(*[tensor(build, own, BOOL) for own in (x, other) if own is not None])


@aten("isnan isinf isfinite")
def classify(node: TorchNode, build: Builder, x: Value) -> Value:
    x = build.cast(x, FLOAT32)
    if node.op == "isfinite":
        return build.Not(build.Or(build.IsNaN(x), build.IsInf(x)))
    return build.IsNaN(x) if node.op == "isnan" else build.IsInf(x)


@aten("nan_to_num")
def nan_to_number(
    node: TorchNode,
    build: Builder,
    x: Value,
    *,
    nan: float | None = None,
    posinf: float | None = None,
    neginf: float | None = None,
) -> Value:
    if x.dtype.kind != "f":
        return x
    y, largest = build.Where(build.IsNaN(x), nan or 0.0, x), float(np.finfo(FLOAT32).max)
    for sign, given in ((1, posinf), (-1, neginf)):
        y = build.Where(is_infinite(build, x, sign), sign * largest if given is None else given, y)
    return y


@aten("where")
def where(node: TorchNode, build: Builder, x: Scalar, *, condition: Value, other: Scalar) -> Value:
    choices = [tensor(build, own, node.dtype) for own in (x, other)]
    return build.Where(build.cast(condition, BOOL), *choices)


@aten("masked_fill")
def masked_fill(node: TorchNode, build: Builder, x: Value, *, mask: Value, value: Scalar) -> Value:
    return build.Where(build.cast(mask, BOOL), tensor(build, value, x.dtype), x)


@aten("to _to_copy type_as", ignores=("dtype", "copy", "other"))
def cast(node: TorchNode, build: Builder, x: Value) -> Value:
    return tensor(build, x, node.dtype)


@aten("alias alias_copy clone contiguous detach detach_copy lift_fresh lift_fresh_copy positive")
@aten("resolve_conj resolve_neg")
@aten("requires_grad", ignores=("requires_grad",))
@aten("dropout feature_dropout alpha_dropout feature_alpha_dropout", ignores=("p", "train"))
@aten("native_dropout", ignores=("p", "train"))
def identity(node: TorchNode, build: Builder, x: Value) -> Value:
    return x
