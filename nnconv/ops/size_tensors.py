"""Small tensors of sizes, which are known in terms of the model's free sizes before it runs."""

from __future__ import annotations

from math import gcd
from typing import TYPE_CHECKING, Any

import numpy as np

from nnconv.ir import Size, Type, Value
from nnconv.ir.types import DType
from nnconv.ops.define import op
from nnconv.sizes import Expr, is_fixed, lower_bound, static

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from nnconv.ops.builder import Builder

MAX_KNOWN_ELEMENTS = 2**8


class Ratio:
    """A size over a positive whole number: what a size becomes in floating point."""

    __slots__ = ("bottom", "is_signed", "top")

    def __init__(self, top: Size, bottom: int = 1, is_signed: bool = False) -> None:
        """Unless `is_signed`, a free size is an extent: not negative, whatever its formula."""
        coefficients = [k for _, k in top.terms] if isinstance(top, Expr) else [top]
        common = gcd(bottom, *coefficients) * (1 if bottom > 0 else -1)
        self.top, self.bottom = top // common, bottom // common
        self.is_signed = (is_signed or is_fixed(self.top)) and lower_bound(self.top) < 0

    def __repr__(self) -> str:
        return str(self.top) if self.bottom == 1 else f"({self.top})/{self.bottom}"


@op()
def Sizes(*, elements: tuple[Ratio, ...], shape: tuple[int, ...], dtype: DType) -> Type:
    """A tensor of `shape` and `dtype` whose `elements`, in row-major order, are sizes.

    At least one depends on a free size; otherwise it would be a constant. `build.shape_of` makes
    one, and `ops.sizes_of` reads it.
    """
    return Type(dtype, shape)


def _range_by_sum(build: Builder, count: Size, dtype: DType) -> Value:
    return build.Sub(build.CumSum(build.full([count], 1, dtype), axis=0), 1)


@op(expand=_range_by_sum)
def Range(*, count: Size, dtype: DType) -> Type:
    """0, 1, ..., count - 1 as a vector of `dtype`, for a count that is free or large."""
    return Type(dtype, (count,))


def ratios_of(value: Value) -> NDArray[Any] | None:
    """The elements as an array of Ratio, if they are known before the model runs."""
    if value.op is Sizes:
        ratios = value.producer.attrs["elements"]
    elif (const := value.const) is not None and const.size <= MAX_KNOWN_ELEMENTS:
        if const.dtype.kind not in "fiub" or not np.isfinite(numbers := const.numpy()).all():
            return None
        ratios = [Ratio(*number.as_integer_ratio()) for number in numbers.ravel().tolist()]
    else:
        return None
    return np.array(ratios, object).reshape(static(value.shape, "its shape"))


def sizes_of(value: Value) -> list[Size] | None:
    """The elements in row-major order, if they are whole and known before the model runs."""
    if value.const is not None and value.dtype.kind in "iu":
        return value.const.numpy().ravel().tolist()
    ratios = ratios_of(value)
    if ratios is None or any(ratio.bottom != 1 for ratio in ratios.flat):
        return None
    return [ratio.top for ratio in ratios.flat]


def tensor_of(build: Builder, ratios: NDArray[Any], dtype: DType) -> Value:
    """The inverse of `ratios_of`."""
    elements = tuple(ratios.flat)
    if not all(is_fixed(ratio.top) for ratio in elements):
        return build.Sizes(elements=elements, shape=ratios.shape, dtype=dtype)
    numbers = [r.top if r.bottom == 1 else r.top / r.bottom for r in elements]
    return build.constant(np.array(numbers).astype(dtype).reshape(ratios.shape), dtype)
