"""Hyperbolic functions and their kin, with formulas that stay accurate near zero."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf, log
from typing import TYPE_CHECKING

import numpy as np

from nnconv.ir import BOOL, Trait, Type, Value
from nnconv.ops.define import op
from nnconv.ops.elementwise import binary, unary

if TYPE_CHECKING:
    from nnconv.ops.builder import Builder


def _series_near_zero(build: Builder, x: Value, terms: Sequence[float], far: Value) -> Value:
    """`terms` are the coefficients of x, x², ...; `far` would lose its digits to cancellation."""
    near = build.Mul(x, terms[-1])
    for term in reversed(terms[:-1]):
        near = build.Mul(build.Add(near, term), x)
    return build.Where(build.Greater(build.Abs(x), 2**-5), far, near)


def _expm1(build: Builder, x: Value) -> Value:
    return _series_near_zero(build, x, (1, 1 / 2, 1 / 6, 1 / 24), build.Sub(build.Exp(x), 1))


def _log1p(build: Builder, x: Value) -> Value:
    return _series_near_zero(build, x, (1, -1 / 2, 1 / 3, -1 / 4), build.Log(build.Add(x, 1)))


def _half_powers(build: Builder, x: Value) -> tuple[Value, Value]:
    return build.Exp(build.Sub(x, log(2))), build.Exp(build.Sub(-log(2), x))


def _sinh(build: Builder, x: Value) -> Value:
    return _series_near_zero(build, x, (1, 0, 1 / 6), build.Sub(*_half_powers(build, x)))


def _asinh(build: Builder, x: Value) -> Value:
    size = build.Log(build.Add(build.Abs(x), build.Sqrt(build.Add(build.Square(x), 1))))
    return _series_near_zero(build, x, (1, 0, -1 / 6), build.Mul(size, build.Sign(x)))


def _acosh(build: Builder, x: Value) -> Value:
    root = build.Mul(build.Sqrt(build.Sub(x, 1)), build.Sqrt(build.Add(x, 1)))
    return build.Log(build.Add(x, root))


def _atanh(build: Builder, x: Value) -> Value:
    far = build.Mul(build.Log(build.Div(build.Add(x, 1), build.Sub(1, x))), 0.5)
    return _series_near_zero(build, x, (1, 0, 1 / 3), far)


def _is_nan(build: Builder, x: Value) -> Value:
    return build.Not(build.Greater(build.Abs(x), -1))


Expm1 = unary("Expm1", "exp(x) - 1, accurate near zero.", np.expm1, _expm1)
Log1p = unary("Log1p", "log(1 + x), accurate near zero.", np.log1p, _log1p)
Sinh = unary("Sinh", "sinh(x)", np.sinh, _sinh)
Cosh = unary("Cosh", "cosh(x)", np.cosh, lambda build, x: build.Add(*_half_powers(build, x)))
Asinh = unary("Asinh", "arcsinh(x)", np.arcsinh, _asinh)
Acosh = unary("Acosh", "arccosh(x)", np.arccosh, _acosh)
Atanh = unary("Atanh", "arctanh(x)", np.arctanh, _atanh)
Atan2 = binary("Atan2", "The angle of the point (b, a), from -pi to pi.", np.arctan2)


@op(Trait.ELEMENTWISE, fold=np.isnan, expand=_is_nan)
def IsNaN(x: Value) -> Type:
    """Whether x is not a number, as booleans."""
    return Type(BOOL, x.shape)


def _is_inf(build: Builder, x: Value) -> Value:
    return build.Greater(build.Abs(x), float(np.nextafter(x.dtype.type(inf), x.dtype.type(0))))


@op(Trait.ELEMENTWISE, fold=np.isinf, expand=_is_inf)
def IsInf(x: Value) -> Type:
    """Whether x is infinite, of either sign, as booleans."""
    return Type(BOOL, x.shape)
