"""Arithmetic, comparisons and logic, with NumPy's broadcasting."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from nnconv.ir import BOOL, Op, Trait, Type, Value
from nnconv.ir.types import DType, broadcast
from nnconv.ops.define import define, op, require

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from nnconv.ops.builder import Builder

Formula = Callable[..., Any]


def unary(
    name: str, meaning: str, fold: Formula | None, expand: Formula | None = None, **defaults: Any
) -> Op:
    def infer(x: Value, **attrs: Any) -> Type:
        if attrs.keys() != defaults.keys():
            raise TypeError(f"{name} takes the attributes {list(defaults)}, not {list(attrs)}")
        return x.type

    infer.__doc__ = meaning
    infer.__annotations__ |= {key: type(value) for key, value in defaults.items()}
    return define(name, infer, Trait.ELEMENTWISE, fold=fold, expand=expand, defaults=defaults)


def binary(
    name: str,
    meaning: str,
    fold: Formula | None,
    expand: Formula | None = None,
    gives: DType | None = None,
) -> Op:
    def infer(a: Value, b: Value) -> Type:
        if a.dtype != b.dtype:
            require(False, f"its operands are {a.dtype} and {b.dtype}")
        return Type(a.dtype if gives is None else gives, broadcast([a.shape, b.shape]))

    infer.__doc__ = meaning
    return define(name, infer, Trait.ELEMENTWISE, fold=fold, expand=expand)


def _divide(a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    if a.dtype.kind != "i":
        return np.power(a, b)
    return np.where(b < 0, np.power(a, b % 2) * (np.abs(a) == 1), np.power(a, np.abs(b)))


def _truncate(build: Builder, x: Value) -> Value:
    return build.Add(build.Floor(build.Max(x, 0)), build.Ceil(build.Min(x, 0)))


def _floor_remainder(build: Builder, a: Value, b: Value) -> Value:
    return build.Sub(a, build.Mul(build.FloorDiv(a, b), b))


def _truncated_remainder(build: Builder, a: Value, b: Value) -> Value:
    return build.Mul(build.Mod(build.Abs(a), build.Abs(b)), build.Sign(a))


def floor_from_estimate(build: Builder, a: Value, b: Value, estimate: Value) -> Value:
    """a // b, from a whole number that is right or one too large."""
    overshoots = build.Greater(build.Mul(build.Sub(build.Mul(estimate, b), a), build.Sign(b)), 0)
    return build.Sub(estimate, build.cast(overshoots, a.dtype))


def _floor_divide(build: Builder, a: Value, b: Value) -> Value:
    quotient = build.Div(a, b)
    return (
        build.Floor(quotient) if a.dtype.kind == "f" else floor_from_estimate(build, a, b, quotient)
    )


def _sign(build: Builder, x: Value) -> Value:
    positive, negative = build.Greater(x, 0), build.Less(x, 0)
    return build.Sub(build.cast(positive, x.dtype), build.cast(negative, x.dtype))


Abs = unary("Abs", "|x|", np.abs)
Neg = unary("Neg", "-x", np.negative)
Sign = unary("Sign", "-1, 0 or 1, as x is negative, zero or positive.", np.sign, _sign)
Floor = unary("Floor", "x rounded down.", np.floor)
Ceil = unary("Ceil", "x rounded up.", np.ceil)
Round = unary(
    "Round", "x rounded to the nearest whole number, and halves to the even one.", np.rint
)
Trunc = unary("Trunc", "x rounded towards zero.", np.trunc, _truncate)
Square = unary("Square", "x * x", np.square, lambda build, x: build.Mul(x, x))
Sqrt = unary("Sqrt", "sqrt(x)", np.sqrt)
Rsqrt = unary(
    "Rsqrt",
    "1 / sqrt(x)",
    lambda x: 1 / np.sqrt(x),
    lambda build, x: build.Reciprocal(build.Sqrt(x)),
)
Reciprocal = unary("Reciprocal", "1 / x", np.reciprocal)
Exp = unary("Exp", "e ** x", np.exp)
Log = unary("Log", "The natural logarithm of x.", np.log)
Erf = unary("Erf", "The error function of x.", np.vectorize(math.erf, otypes=[np.float64]))
Sin = unary("Sin", "sin(x), of radians.", np.sin)
Cos = unary("Cos", "cos(x), of radians.", np.cos)
Tan = unary("Tan", "tan(x), of radians.", np.tan)
Asin = unary("Asin", "arcsin(x)", np.arcsin)
Acos = unary("Acos", "arccos(x)", np.arccos)
Atan = unary("Atan", "arctan(x)", np.arctan)
Tanh = unary("Tanh", "tanh(x)", np.tanh)
Not = unary("Not", "not x, of booleans.", np.logical_not)

Add = binary("Add", "a + b", np.add)
Sub = binary("Sub", "a - b", np.subtract)
Mul = binary("Mul", "a * b", np.multiply)
Div = binary("Div", "a / b. Integers round towards zero.", _divide)
FloorDiv = binary("FloorDiv", "floor(a / b)", np.floor_divide, _floor_divide)
Mod = binary(
    "Mod", "The remainder of a / b with the sign of b, as in Python.", np.mod, _floor_remainder
)
FMod = binary(
    "FMod", "The remainder of a / b with the sign of a, as in C.", np.fmod, _truncated_remainder
)
Pow = binary("Pow", "a ** b", _power)
Max = binary("Max", "The greater of a and b.", np.maximum)
Min = binary("Min", "The lesser of a and b.", np.minimum)

Equal = binary("Equal", "a == b, as booleans.", np.equal, gives=BOOL)
Greater = binary("Greater", "a > b, as booleans.", np.greater, gives=BOOL)
Less = binary("Less", "a < b, as booleans.", np.less, lambda build, a, b: build.Greater(b, a), BOOL)
GreaterOrEqual = binary(
    "GreaterOrEqual",
    "a >= b, as booleans.",
    np.greater_equal,
    lambda build, a, b: build.Not(build.Less(a, b)),
    BOOL,
)
LessOrEqual = binary(
    "LessOrEqual",
    "a <= b, as booleans.",
    np.less_equal,
    lambda build, a, b: build.Not(build.Greater(a, b)),
    BOOL,
)
And = binary("And", "a and b, of booleans.", np.logical_and)
Or = binary("Or", "a or b, of booleans.", np.logical_or)
Xor = binary(
    "Xor", "a != b, of booleans.", np.logical_xor, lambda build, a, b: build.Not(build.Equal(a, b))
)


@op(Trait.ELEMENTWISE, fold=np.where)
def Where(condition: Value, a: Value, b: Value) -> Type:
    """a where the boolean condition is true, else b."""
    require(condition.dtype == BOOL and a.dtype == b.dtype, "its operands have the wrong types")
    return Type(a.dtype, broadcast([condition.shape, a.shape, b.shape]))


@op(Trait.ELEMENTWISE, fold=lambda x, to: x.astype(to))
def Cast(x: Value, *, to: DType) -> Type:
    """x with the element type `to`. Floats become integers by rounding towards zero."""
    return Type(to, x.shape)
