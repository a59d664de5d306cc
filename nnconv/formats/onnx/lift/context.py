"""The element types and sizes that targets hold, and operands that must be known beforehand."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.ir import FLOAT32, Size, Type, Value
from nnconv.ir.types import DType
from nnconv.ops.known import elements_of
from nnconv.sizes import Expr, FreeSizeError, depends_on_data, static

LARGEST_INT = 2**31 - 1
"""What the formats other than ONNX hold sizes and settings in."""

_MAX_SEARCHED = 256


def computed_dtype(dtype: DType, float32_only: bool) -> DType:
    is_wide_float = dtype.kind == "f" or dtype.name == "bfloat16"
    return FLOAT32 if float32_only and is_wide_float and dtype.itemsize > 1 else dtype


def check_sizes(type: Type, what: str) -> None:
    for size in type.shape or ():
        if isinstance(size, int) and size > LARGEST_INT:
            raise UnsupportedError(f"{what} has an axis of size {size:,}, which only ONNX can hold")


def _refusal(value: Value, what: str, need: str) -> UnsupportedError:
    """If the operand follows from free sizes alone, fixing those is a way out."""
    sizes: list[Size] = []
    pending, seen = [value], {value}
    while pending and len(seen) < _MAX_SEARCHED:
        node = pending.pop().producer
        if node.op is ops.Input or node.op.domain:
            return UnsupportedError(f"its {what} must {need}")
        if node.op is ops.Sizes:
            sizes += [ratio.top for ratio in node.attrs["elements"]]
        pending += [x for x in dict.fromkeys(node.inputs) if x not in seen]
        seen.update(node.inputs)
    free = [size for size in sizes if isinstance(size, Expr)]
    if free and not pending:
        return FreeSizeError(f"its {what} must be fixed, but depends on {free[0]}", free[0])
    return UnsupportedError(f"its {what} must {need}")


def known_sizes(value: Value, what: str) -> list[Size]:
    """An operand of integers that may depend on free sizes, but not on data."""
    sizes = ops.sizes_of(value)
    if sizes is None or depends_on_data(*sizes):
        raise _refusal(value, what, "not depend on the model's data")
    return sizes


def known_ints(value: Value, what: str) -> tuple[int, ...]:
    return static(known_sizes(value, what), f"its {what}")


def known_array(value: Value, what: str) -> NDArray[Any]:
    if (elements := elements_of(value)) is not None:
        return elements
    raise _refusal(value, what, "be constant")
