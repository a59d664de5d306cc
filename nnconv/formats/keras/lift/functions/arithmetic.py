"""Functions of single elements."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from math import inf, log, pi
from typing import Any

import numpy as np

from nnconv.errors import UnsupportedError
from nnconv.formats.frontend.whole_numbers import cast_to, to_whole
from nnconv.formats.keras.lift.functions.arguments import (
    booleans,
    choice,
    element_type,
    floats,
    integer,
    is_number,
    number,
    numbers,
    tensor,
    tensors,
)
from nnconv.formats.keras.lift.functions.table import function
from nnconv.ir import FLOAT32, Value
from nnconv.ops import Builder

Formula = Callable[..., Value]

_ALL = "tf,K,ops,np,math"


def _op(name: str) -> Formula:
    return lambda build, *operands: getattr(build, name)(*operands)


def unary(names: str, formula: Formula | str, read: Formula = floats) -> None:
    apply = _op(formula) if isinstance(formula, str) else formula
    function(names)(lambda build, x: apply(build, read(build, x)))


def _binary(names: str, formula: Formula | str, read: Callable[..., list[Value]] = numbers) -> None:
    apply = _op(formula) if isinstance(formula, str) else formula
    function(names)(lambda build, x, y: apply(build, *read(build, x, y)))


def _all_floats(build: Builder, *items: Any) -> list[Value]:
    return [floats(build, item) for item in items]


def _all_booleans(build: Builder, *items: Any) -> list[Value]:
    return [booleans(build, item) for item in items]


def _only_booleans(build: Builder, *items: Any) -> list[Value]:
    values = tensors(build, *items)
    choice(values[0].dtype.name, "bitwise arithmetic with dtype", "bool")
    return values


def _or_zero(build: Builder, y: Value, result: Value) -> Value:
    return build.Where(build.Equal(y, 0), 0.0, result)


def _log_add_exp(build: Builder, x: Value, y: Value) -> Value:
    return build.Add(build.Max(x, y), build.Softplus(build.Neg(build.Abs(build.Sub(x, y)))))


def _is_finite(build: Builder, x: Value) -> Value:
    return build.Not(build.Or(build.IsNaN(x), build.IsInf(x)))


for _name in (
    "Sqrt",
    "Rsqrt",
    "Exp",
    "Expm1",
    "Log",
    "Log1p",
    "Erf",
    "Reciprocal",
    "Sin",
    "Cos",
    "Tan",
    "Sinh",
    "Cosh",
    "Tanh",
):
    unary(f"{_ALL}.{_name.lower()}", _name)
for _name in ("Floor", "Ceil", "Trunc"):
    unary(f"{_ALL}.{_name.lower()}", lambda build, x, *, kind=_name: to_whole(build, x, kind))
for _name in ("Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh"):
    unary(f"tf,math.{_name.lower()} ops,np.arc{_name[1:]}", _name)
unary(f"{_ALL},operator.abs ops,np.absolute ops,np,math.fabs", "Abs", tensor)
unary("tf,ops,np.negative operator.neg", "Neg", tensor)
unary(f"{_ALL}.sign", "Sign", tensor)
unary(f"{_ALL}.square", "Square", tensor)
unary("K.sqrt", lambda build, x: build.Sqrt(build.Relu(x)))
unary("tf,np.rint", "Round")
unary(f"{_ALL}.log2", lambda build, x: build.Mul(build.Log(x), 1 / log(2)))
unary(f"{_ALL}.log10", lambda build, x: build.Mul(build.Log(x), 1 / log(10)))
unary(f"{_ALL}.exp2", lambda build, x: build.Exp(build.Mul(x, log(2))))
unary(f"{_ALL}.erfc", lambda build, x: build.Sub(1, build.Erf(x)))
unary(f"{_ALL}.cbrt", lambda build, x: build.Mul(build.Pow(build.Abs(x), 1 / 3), build.Sign(x)))
unary("ops,np.deg2rad np,math.radians", lambda build, x: build.Mul(x, pi / 180))
unary("ops,np.rad2deg np,math.degrees", lambda build, x: build.Mul(x, 180 / pi))
unary("tf.reciprocal_no_nan", lambda build, x: _or_zero(build, x, build.Reciprocal(x)))
unary("tf.is_nan ops,np.isnan", "IsNaN")
unary("tf.is_inf ops,np.isinf", "IsInf")
unary("tf.is_finite ops,np.isfinite", _is_finite)
unary("tf,ops,np.logical_not", "Not", booleans)
unary("operator.invert", "Not", lambda build, x: _only_booleans(build, x)[0])
unary(
    "tf,K.identity tf,K,ops.stop_gradient ops,np.copy operator.pos tf,ops.real",
    lambda build, x: x,
    tensor,
)

_binary("tf,ops,np,operator.add", "Add")
_binary("tf,ops,np.subtract operator.sub", "Sub")
_binary("tf,ops,np.multiply operator.mul", "Mul")
_binary("tf,ops,np.divide tf,operator.truediv tf.realdiv ops,np.true_divide", "Div", _all_floats)
_binary("tf,operator.floordiv tf.floor_div ops,np.floor_divide", "FloorDiv")
_binary("tf,ops,np,operator.mod tf.floormod np.remainder", "Mod")
_binary("tf.truncatemod ops,np,math.fmod", "FMod")
_binary("tf,K,operator,math.pow ops,np.power", "Pow")
_binary("ops,np.float_power", "Pow", _all_floats)
_binary("tf,K,ops,np.maximum", "Max")
_binary("tf,K,ops,np.minimum", "Min")
_binary("tf,K,ops,np.equal tf,operator.eq", "Equal")
_binary("tf,K,ops,np.not_equal tf,operator.ne", lambda build, x, y: build.Not(build.Equal(x, y)))
_binary("tf,K,ops,np.greater operator.gt", "Greater")
_binary("tf,K,ops,np.less operator.lt", "Less")
_binary("tf,K,ops,np.greater_equal operator.ge", "GreaterOrEqual")
_binary("tf,K,ops,np.less_equal operator.le", "LessOrEqual")
for _name in ("And", "Or", "Xor"):
    _binary(f"tf,ops,np.logical_{_name.lower()}", _name, _all_booleans)
    _binary(f"operator.{_name.lower()} operator.{_name.lower()}_", _name, _only_booleans)
_binary("tf.squared_difference", lambda build, x, y: build.Square(build.Sub(x, y)))
_binary("ops,np.logaddexp", _log_add_exp, _all_floats)
_binary(
    "ops,np,math.hypot",
    lambda build, x, y: build.Sqrt(build.Add(build.Square(x), build.Square(y))),
    _all_floats,
)
_binary(
    "tf,ops.divide_no_nan tf.div_no_nan",
    lambda build, x, y: _or_zero(build, y, build.Div(x, y)),
    _all_floats,
)
_binary("tf.multiply_no_nan", lambda build, x, y: _or_zero(build, y, build.Mul(x, y)), _all_floats)
_binary("tf.xlogy", lambda build, x, y: _or_zero(build, x, build.Mul(x, build.Log(y))), _all_floats)
_binary("ops,np.arctan2", "Atan2", _all_floats)


@function("tf,math.atan2")
def atan2(build: Builder, y: Any, x: Any) -> Value:
    return build.Atan2(floats(build, y), floats(build, x))


@function("v1.div")
def python2_divide(build: Builder, x: Any, y: Any) -> Value:
    a, b = numbers(build, x, y)
    return build.Div(a, b) if a.dtype == FLOAT32 else build.FloorDiv(a, b)


@function("tf.scalar_mul")
def scalar_mul(build: Builder, scalar: Any, x: Any) -> Value:
    return build.Mul(*numbers(build, scalar, x))


function("tf.identity_n")(lambda build, x: [tensor(build, item) for item in x])


@function("tf.add_n")
def add_n(build: Builder, x: Any) -> Value:
    return reduce(build.Add, numbers(build, *x))


@function("tf,K,ops,np.round")
def rounded(build: Builder, x: Any, decimals: int = 0) -> Value:
    value, factor = tensor(build, x), 10.0 ** integer(decimals)
    y = build.Div(build.Round(build.Mul(floats(build, value), factor)), factor)
    return build.cast(y, value.dtype)


@function("tf.clip_by_value K,ops,np.clip")
def clip(build: Builder, x: Any, low: Any = None, high: Any = None) -> Value:
    y = tensor(build, x)
    if y.dtype == FLOAT32 and all(bound is None or is_number(bound) for bound in (low, high)):
        lowest, highest = (
            -inf if low is None else number(low),
            inf if high is None else number(high),
        )
        if lowest <= highest:
            return build.Clip(y, low=lowest, high=highest)
    y = y if high is None else build.Min(*numbers(build, y, high))
    return y if low is None else build.Max(*numbers(build, y, low))


@function("tf,ops,np.where")
def where(build: Builder, condition: Any, x: Any = None, y: Any = None) -> Value:
    if x is None or y is None:
        raise UnsupportedError("the shape of its result depends on the values of its condition")
    return build.Where(booleans(build, condition), *tensors(build, x, y))


@function("v1.where K.switch")
def where_by_rows(build: Builder, condition: Any, x: Any = None, y: Any = None) -> Value:
    """The condition lines up with the leading axes."""
    flags = booleans(build, condition)
    rank = 0 if x is None else tensor(build, x).rank
    return where(build, build.unsqueeze(flags, range(flags.rank, rank)), x, y)


@function("K.in_train_phase")
def by_phase(build: Builder, x: Any, alt: Any, training: Any = None) -> Value:
    return tensor(build, x if training is not None and number(training) else alt)


@function("ops,np.nan_to_num")
def nan_to_num(
    build: Builder, x: Any, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Value:
    y, limit = floats(build, x), float(np.finfo(FLOAT32).max)
    for bound, sign in ((posinf, 1), (neginf, -1)):
        is_beyond = build.Greater(build.Mul(y, sign), limit)
        y = where(build, is_beyond, sign * limit if bound is None else bound, y)
    return where(build, build.IsNaN(floats(build, x)), nan, y)


@function("tf,K,ops.cast tf,ops.convert_to_tensor ops,np.array np.asarray")
def cast(build: Builder, x: Any, dtype: Any = None) -> Value:
    value = tensor(build, x)
    if str(getattr(dtype, "__name__", dtype)).endswith(("float16", "half")):
        build.graph.info.note("casts to 16-bit floats do not round: the model computes in float32")
    return cast_to(build, value, element_type(dtype, value.dtype))


for _name in ("float32", "float64", "int32", "int64"):
    function(f"np.{_name}")(lambda build, x, *, dtype=_name: cast(build, x, dtype))
unary("v1.to_float K.cast_to_floatx", lambda build, x: x)
function("v1.to_int32")(lambda build, x: cast(build, x, "int32"))


@function("tf,ops.saturate_cast")
def saturate_cast(build: Builder, x: Any, dtype: Any) -> Value:
    wanted = element_type(dtype)
    if wanted.kind in "iu":
        x = clip(build, floats(build, x), np.iinfo(wanted).min, np.iinfo(wanted).max)
    return cast(build, x, wanted)


function("K.epsilon config.epsilon")(lambda build: 1e-7)
function("K.floatx config.floatx")(lambda build: "float32")
