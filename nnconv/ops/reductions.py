"""Ops that combine elements along axes. The axes stay, with size 1."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from nnconv.ir import FLOAT32, INT64, Trait, Type, Value
from nnconv.ops.define import op
from nnconv.ops.movement import replaced

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from nnconv.ops.builder import Builder


def _reduce(x: NDArray[Any], kind: str, axes: tuple[int, ...]) -> NDArray[Any]:
    if kind == "mean" and not x.size:  # NumPy's gives the same, with a warning
        return np.sum(x, axis=axes, keepdims=True) * np.nan
    return getattr(np, kind)(x, axis=axes, keepdims=True)


@op(Trait.ANY_LAYOUT, axis_attrs=("axes",), fold=_reduce)
def Reduce(
    x: Value, *, kind: Literal["sum", "mean", "max", "min", "prod"], axes: tuple[int, ...]
) -> Type:
    """Combines the elements of x along `axes`, as `kind` says. Those axes stay, with size 1."""
    return Type(x.dtype, tuple([1 if axis in axes else size for axis, size in enumerate(x.shape)]))


def _argmax(x: NDArray[Any], axis: int, last: bool) -> NDArray[Any]:
    found = np.argmax(np.flip(x, axis) if last else x, axis, keepdims=True)
    return x.shape[axis] - 1 - found if last else found


def _argmax_by_comparison(build: Builder, x: Value, axis: int, last: bool) -> Value:
    x, count = build.cast(x, FLOAT32) if x.dtype.kind == "b" else x, x.shape[axis]
    is_lower = build.Less(x, build.reduce("max", x, [axis]))
    places = build.reshape(build.arange(count), replaced((1,) * x.rank, axis, count))
    out_of_range = build.Mul(build.cast(is_lower, INT64), -(2**30) if last else 2**30)
    return build.reduce("max" if last else "min", build.Add(places, out_of_range), [axis])


@op(Trait.ANY_LAYOUT, axis_attrs=("axis",), fold=_argmax, expand=_argmax_by_comparison)
def ArgMax(x: Value, *, axis: int, last: bool = False) -> Type:
    """The int64 place of the greatest element of x along `axis`, which stays with size 1.

    Among equals it is the first or, with `last`, the last.
    """
    return Type(INT64, replaced(x.shape, axis, 1))


@op(Trait.ANY_LAYOUT, axis_attrs=("axis",), fold=np.cumsum)
def CumSum(x: Value, *, axis: int) -> Type:
    """The running sums of x along `axis`, each with its own element."""
    return x.type
