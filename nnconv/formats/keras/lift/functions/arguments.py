"""Reads arguments that may be tensors, plain Python or a mixture."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnconv import ops
from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.keras.lift.calls import constant_of
from nnconv.formats.keras.model.specs import WHOLE_TYPES
from nnconv.ir import BOOL, FLOAT32, INT32, Size, Value
from nnconv.ir.types import DType
from nnconv.ops import Builder
from nnconv.ops.define import require
from nnconv.ops.library.indexing import stack
from nnconv.sizes import Expr, at_most, fixed, static

_FLOAT_TYPES = ("float", "float16", "bfloat16", "float32", "float64", "half", "double")


def element_type(dtype: Any, default: DType = FLOAT32) -> DType:
    """Models compute in float32 whatever their policy."""
    if dtype is None:
        return default
    name = str(getattr(dtype, "__name__", dtype)).rpartition(".")[2]
    if name in _FLOAT_TYPES:
        return FLOAT32
    if name not in (*WHOLE_TYPES, "int"):
        raise UnsupportedError(f"the element type {dtype!r} is not supported")
    return np.dtype(name)


def is_plain(item: Any) -> bool:
    return all(map(is_plain, item)) if isinstance(item, list | tuple) else type(item) is not Value


def tensor(build: Builder, item: Any) -> Value:
    if isinstance(item, Value) or is_plain(item):
        return constant_of(build, item)
    return stack(build, tensors(build, *item), 0)


def tensors(build: Builder, *items: Any) -> list[Value]:
    """Operands of one element type: the widest kind, in the size of the tensors among them."""
    values = [tensor(build, item) for item in items]

    def breadth(pair: tuple[Value, Any]) -> tuple[int, bool, int]:
        dtype = pair[0].dtype
        return {"b": 0, "f": 2}.get(dtype.kind, 1), type(pair[1]) is Value, dtype.itemsize

    dtype = max(zip(values, items), key=breadth)[0].dtype
    return [build.cast(value, dtype) for value in values]


def numbers(build: Builder, *items: Any) -> list[Value]:
    return [build.cast(x, INT32) if x.dtype == BOOL else x for x in tensors(build, *items)]


def floats(build: Builder, item: Any) -> Value:
    return build.cast(tensor(build, item), FLOAT32)


def booleans(build: Builder, item: Any) -> Value:
    return build.cast(tensor(build, item), BOOL)


def sizes(item: Any) -> list[Size]:
    """A size or any nest of them, flattened."""
    if isinstance(item, Value):
        if (known := ops.sizes_of(item)) is None:
            raise UnsupportedError("one of its sizes or axes depends on the values of a tensor")
        return known
    if isinstance(item, list | tuple | range):
        return [size for inner in item for size in sizes(inner)]
    if isinstance(item, np.ndarray | np.generic):
        return sizes(item.tolist())
    if isinstance(item, Expr):
        return [item]
    if not isinstance(item, int | float) or item != int(item):
        raise ModelError(f"{item!r:.60} is not a whole number")
    return [int(item)]


def size(item: Any) -> Size:
    (only,) = sizes(item)
    return only


def integer(item: Any) -> int:
    return fixed(size(item), "one of its arguments")


def integers(item: Any) -> tuple[int, ...]:
    return static(sizes(item), "one of its arguments")


def number(item: Any) -> float:
    scalar = item.scalar if isinstance(item, Value) else np.asarray(item, float).item()
    if scalar is None:
        raise UnsupportedError("one of its arguments must be a constant number")
    return float(scalar)


def is_number(item: Any) -> bool:
    if isinstance(item, Value):
        return item.rank == 0 and item.const is not None
    return isinstance(item, int | float | np.number)


def axes_of(x: Value, axis: Any) -> list[int]:
    """None means all."""
    axes = range(x.rank) if axis is None else integers(axis)
    return sorted({ops.normal_axis(each, x.rank) for each in axes})


def on_axis(build: Builder, x: Value, axis: Any) -> tuple[Value, int]:
    """None means the one axis of the flattened tensor."""
    if axis is None:
        return build.reshape(x, [-1]), 0
    return x, ops.normal_axis(integer(axis), x.rank)


def choice(value: Any, what: str, *allowed: Any) -> Any:
    value = value.lower() if isinstance(value, str) else value
    if value not in allowed:
        raise UnsupportedError(f"{what}={value!r} is not supported")
    return value


def is_channels_first(data_format: Any) -> bool:
    first = ("channels_first", "ncw", "nchw", "ncdhw")
    return (
        choice(data_format, "data_format", *first, None, "channels_last", "nwc", "nhwc", "ndhwc")
        in first
    )


def lengths(item: Any, lowest: int = 0) -> list[Size]:
    shape = sizes(item)
    require(not any(at_most(size, lowest - 1) for size in shape), f"{shape} is not a shape")
    return shape
