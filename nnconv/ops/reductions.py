"""Ops that combine elements along axes. The axes stay, with size 1."""

from __future__ import annotations

from typing import Literal

import numpy as np

from nnconv.ir import Trait, Type, Value
from nnconv.ops.define import op, require


@op(
    Trait.ANY_LAYOUT,
    axis_attrs=("axes",),
    fold=lambda x, kind, axes: getattr(np, kind)(x, axis=axes, keepdims=True),
)
def Reduce(
    x: Value, *, kind: Literal["sum", "mean", "max", "min", "prod"], axes: tuple[int, ...]
) -> Type:
    require(all(0 <= axis < x.rank for axis in axes), "one of its axes does not exist")
    return Type(x.dtype, tuple([1 if axis in axes else size for axis, size in enumerate(x.shape)]))
