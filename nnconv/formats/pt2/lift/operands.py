"""PyTorch's loose arguments: numbers for tensors, mixed types, and one number for a list."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from nnconv.errors import UnsupportedError
from nnconv.formats.frontend.whole_numbers import cast_to
from nnconv.ir import BOOL, FLOAT32, INT64, Size, Value
from nnconv.ir.types import DType
from nnconv.ops import Builder, normal_axis
from nnconv.ops.define import require
from nnconv.sizes import Expr, fixed

Scalar: TypeAlias = Value | Size | float
"""A tensor or a number."""
Axes: TypeAlias = int | Sequence[int] | None


def tensor(build: Builder, x: Scalar, dtype: DType) -> Value:
    if isinstance(x, Value):
        return cast_to(build, x, dtype)
    if isinstance(x, Expr):
        return build.size(x, dtype)
    require(isinstance(x, int | float), f"{x!r:.40} is not a real number")
    return build.constant(np.asarray(x).astype(dtype), dtype)


def promoted(build: Builder, *operands: Scalar) -> list[Value]:
    """In their common type. Among integers, tensors with axes count most and numbers least."""
    values = [x for x in operands if isinstance(x, Value)]
    if any(isinstance(x, float) for x in operands) or any(x.dtype.kind == "f" for x in values):
        dtype: DType = FLOAT32
    elif integers := [x for x in values if x.dtype != BOOL]:
        dtype = np.result_type(*[x.dtype for x in [x for x in integers if x.rank] or integers])
    else:
        dtype = BOOL if all(isinstance(x, Value | bool) for x in operands) else INT64
    return [tensor(build, x, dtype) for x in operands]


def numeric(build: Builder, x: Value) -> Value:
    return build.cast(x, INT64) if x.dtype == BOOL else x


def number(x: Scalar, what: str) -> float:
    """An argument that must be known before the model runs."""
    if not isinstance(x, Value):
        return x if isinstance(x, float) else fixed(x, what)
    if x.scalar is None:
        raise UnsupportedError(f"{what} must be fixed, but is computed")
    return x.scalar


def axes_of(x: Value, dim: Axes) -> list[int]:
    """None or an empty list means all. A tensor of rank 0 takes 0 and -1, and has no axes."""
    given = [dim] if isinstance(dim, int) else dim or range(x.rank)
    axes = [normal_axis(axis, max(x.rank, 1)) for axis in given]
    return axes if x.rank else []


def each_axis(given: Any, rank: int, what: str) -> tuple[int, ...]:
    sizes = [given] if isinstance(given, int | Expr) else list(given)
    require(len(sizes) in (1, rank), f"{what} has {len(sizes)} numbers for {rank} axes")
    return tuple([fixed(size, what) for size in sizes]) * (rank // len(sizes))
