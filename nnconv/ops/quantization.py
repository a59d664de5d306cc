"""Between real numbers and the integers that stand for them: real = (integer - zero) * scale."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from nnconv.ir import FLOAT32, Trait, Type, Value
from nnconv.ir.types import same_size
from nnconv.ops.define import op, require

if TYPE_CHECKING:
    from nnconv.ops.builder import Builder


def _check_parameters(x: Value, scale: Value, zero: Value, axis: int) -> None:
    require(scale.rank == 1 and scale.shape == zero.shape, "it needs a zero for each scale")
    require(scale.dtype == FLOAT32 and zero.dtype.kind in "iu", "its parameters have wrong types")
    if scale.shape != (1,):
        same_size(x.shape[axis], scale.shape[0], "the channels of its input and its scales")


def _along(build: Builder, parameter: Value, x: Value, axis: int) -> Value:
    return build.reshape(build.cast(parameter, FLOAT32), (-1, *[1] * (x.rank - 1 - axis)))


def _quantize(build: Builder, x: Value, scale: Value, zero: Value, axis: int) -> Value:
    limits = np.iinfo(zero.dtype)
    steps = build.Round(build.Div(x, _along(build, scale, x, axis)))
    shifted = build.Add(steps, _along(build, zero, x, axis))
    return build.Cast(build.Clip(shifted, low=limits.min, high=limits.max), to=zero.dtype)


@op(Trait.ANY_LAYOUT, axis_attrs=("axis",), data_operands=1, expand=_quantize)
def Quantize(x: Value, scale: Value, zero: Value, *, axis: int = 0) -> Type:
    """round(x / scale) + zero, clipped to the integer type of `zero`. Halves round to even.

    `scale` and `zero` are vectors, with one number for all of x or one for each place along `axis`.
    """
    _check_parameters(x, scale, zero, axis)
    return Type(zero.dtype, x.shape)


def _dequantize(build: Builder, x: Value, scale: Value, zero: Value, axis: int) -> Value:
    steps = build.Sub(build.Cast(x, to=FLOAT32), _along(build, zero, x, axis))
    return build.Mul(steps, _along(build, scale, x, axis))


@op(Trait.ANY_LAYOUT, axis_attrs=("axis",), data_operands=1, expand=_dequantize)
def Dequantize(x: Value, scale: Value, zero: Value, *, axis: int = 0) -> Type:
    """(x - zero) * scale as float32, with the parameters and the `axis` of Quantize.

    A quantised weight is the Dequantize of an integer constant.
    """
    _check_parameters(x, scale, zero, axis)
    require(x.dtype == zero.dtype, "its input and its zero differ in type")
    return Type(FLOAT32, x.shape)
