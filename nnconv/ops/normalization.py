"""Normalisation layers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nnconv.ir import Trait, Type, Value
from nnconv.ir.types import same_size
from nnconv.ops.define import op, require

if TYPE_CHECKING:
    from nnconv.ops.builder import Builder


def _scale_and_shift(build: Builder, x: Value, scale: Value, shift: Value, axis: int) -> Value:
    along_axis = (scale.shape[0], *[1] * (x.rank - 1 - axis))
    return build.Add(
        build.Mul(x, build.reshape(scale, along_axis)), build.reshape(shift, along_axis)
    )


@op(Trait.ANY_LAYOUT, axis_attrs=("axis",), data_operands=1, expand=_scale_and_shift)
def BatchNorm(x: Value, scale: Value, shift: Value, *, axis: int) -> Type:
    """x * scale + shift along one axis: a batch norm with its statistics multiplied out."""
    require(scale.rank == 1 and scale.shape == shift.shape, "its parameters differ in shape")
    same_size(x.shape[axis], scale.shape[0], "the channels of its input and its parameters")
    return x.type
