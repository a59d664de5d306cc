"""The type of a value: element type and shape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nnconv.errors import ModelError
from nnconv.sizes import Expr, Shape, Size, at_most, is_fixed, maximum, minimum

DType: TypeAlias = np.dtype[Any]

FLOAT32 = np.dtype(np.float32)
INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
BOOL = np.dtype(np.bool_)


class Type(NamedTuple):
    """Either part is None if unknown, which happens only around nodes that were not lifted."""

    dtype: DType | None
    shape: Shape | None

    def contradicts(self, other: Type) -> bool:
        """Whether the two types provably differ."""
        if self.dtype is not None and other.dtype is not None and self.dtype != other.dtype:
            return True
        if self.shape is None or other.shape is None or self.shape == other.shape:
            return False
        return len(self.shape) != len(other.shape) or any(map(differ, self.shape, other.shape))

    def __str__(self) -> str:
        shape = "..." if self.shape is None else ", ".join(map(str, self.shape))
        return f"{'?' if self.dtype is None else self.dtype}[{shape}]"


UNKNOWN = Type(None, None)


def differ(a: Size, b: Size) -> bool:
    """Whether two sizes differ for every input."""
    return a != b and is_fixed(a - b)


def same_size(a: Size, b: Size, what: str) -> Size:
    """The one size that two operands must share."""
    if differ(a, b):
        raise ModelError(f"{what} differ: {a} and {b}")
    return b if is_fixed(b) else a


def broadcast(shapes: Sequence[Shape]) -> Shape:
    """The shape that NumPy's broadcasting gives."""
    result = shapes[0]
    for shape in shapes[1:]:
        if shape != result:
            rank = max(len(shape), len(result))
            result = tuple(map(_broadcast_size, with_rank(result, rank), with_rank(shape, rank)))
    return result


def with_rank(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def is_never_repeated(old: Size, new: Size) -> bool:
    """Whether an axis can be broadcast from one size to the other only if the two are equal.

    So it is with a table's first min(512, n) rows and n: if the first is 1, so is the second.
    """
    if old == new or at_most(2, old):
        return True
    limits = old.atom.args if isinstance(old, Expr) and old.atom else ()
    return any(at_most(2, limit) and minimum(limit, new) == old for limit in limits)


def _broadcast_size(a: Size, b: Size) -> Size:
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if is_fixed(a) or is_fixed(b):
        return same_size(a, b, "the sizes of its operands")
    return maximum(a, b)  # either could turn out to be 1
