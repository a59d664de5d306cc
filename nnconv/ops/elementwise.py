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


def unary(name: str, fold: Formula | None, expand: Formula | None = None, **defaults: Any) -> Op:
    def infer(x: Value, **attrs: Any) -> Type:
        if attrs.keys() != defaults.keys():
            raise TypeError(f"{name} takes the attributes {list(defaults)}, not {list(attrs)}")
        return x.type

    infer.__annotations__ |= {key: type(value) for key, value in defaults.items()}
    return define(name, infer, Trait.ELEMENTWISE, fold=fold, expand=expand, defaults=defaults)


def binary(
    name: str, fold: Formula | None, expand: Formula | None = None, gives: DType | None = None
) -> Op:
    def infer(a: Value, b: Value) -> Type:
        if a.dtype != b.dtype:
            require(False, f"its operands are {a.dtype} and {b.dtype}")
        return Type(a.dtype if gives is None else gives, broadcast([a.shape, b.shape]))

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


Abs = unary("Abs", np.abs)
Neg = unary("Neg", np.negative)
Sign = unary("Sign", np.sign, _sign)
Floor = unary("Floor", np.floor)
Ceil = unary("Ceil", np.ceil)
Round = unary("Round", np.rint)
Trunc = unary("Trunc", np.trunc, _truncate)
Square = unary("Square", np.square, lambda build, x: build.Mul(x, x))
Sqrt = unary("Sqrt", np.sqrt)
Rsqrt = unary("Rsqrt", lambda x: 1 / np.sqrt(x), lambda build, x: build.Reciprocal(build.Sqrt(x)))
Reciprocal = unary("Reciprocal", np.reciprocal)
Exp = unary("Exp", np.exp)
Log = unary("Log", np.log)
Erf = unary("Erf", np.vectorize(math.erf, otypes=[np.float64]))
Sin = unary("Sin", np.sin)
Cos = unary("Cos", np.cos)
Tan = unary("Tan", np.tan)
Asin = unary("Asin", np.arcsin)
Acos = unary("Acos", np.arccos)
Atan = unary("Atan", np.arctan)
Tanh = unary("Tanh", np.tanh)
Not = unary("Not", np.logical_not)

Add = binary("Add", np.add)
Sub = binary("Sub", np.subtract)
Mul = binary("Mul", np.multiply)
Div = binary("Div", _divide)
"""Integers round towards zero."""
FloorDiv = binary("FloorDiv", np.floor_divide, _floor_divide)
Mod = binary("Mod", np.mod, _floor_remainder)
"""The remainder with the divisor's sign, as in Python."""
FMod = binary("FMod", np.fmod, _truncated_remainder)
"""The remainder with the dividend's sign, as in C."""
Pow = binary("Pow", _power)
Max = binary("Max", np.maximum)
Min = binary("Min", np.minimum)

Equal = binary("Equal", np.equal, gives=BOOL)
Greater = binary("Greater", np.greater, gives=BOOL)
Less = binary("Less", np.less, lambda build, a, b: build.Greater(b, a), BOOL)
GreaterOrEqual = binary(
    "GreaterOrEqual", np.greater_equal, lambda build, a, b: build.Not(build.Less(a, b)), BOOL
)
LessOrEqual = binary(
    "LessOrEqual", np.less_equal, lambda build, a, b: build.Not(build.Greater(a, b)), BOOL
)
And = binary("And", np.logical_and)
Or = binary("Or", np.logical_or)
Xor = binary("Xor", np.logical_xor, lambda build, a, b: build.Not(build.Equal(a, b)))


@op(Trait.ELEMENTWISE, fold=np.where)
def Where(condition: Value, a: Value, b: Value) -> Type:
    require(condition.dtype == BOOL and a.dtype == b.dtype, "its operands have the wrong types")
    return Type(a.dtype, broadcast([condition.shape, a.shape, b.shape]))


@op(Trait.ELEMENTWISE, fold=lambda x, to: x.astype(to))
def Cast(x: Value, *, to: DType) -> Type:
    return Type(to, x.shape)
