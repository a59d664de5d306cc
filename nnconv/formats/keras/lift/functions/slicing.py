"""Functions that pick elements."""

from __future__ import annotations

from typing import Any

from nnconv import ops
from nnconv.formats.keras.lift.functions.arguments import (
    choice,
    lengths,
    on_axis,
    size,
    sizes,
    tensor,
)
from nnconv.formats.keras.lift.functions.table import function
from nnconv.ir import BOOL, Value
from nnconv.ops import Builder
from nnconv.ops.library import indexing


def _index(build: Builder, item: Any) -> Any:
    if isinstance(item, dict):
        item = (
            ...
            if item.get("class_name") == "__ellipsis__"
            else slice(item["start"], item["stop"], item["step"])
        )
    if item is None or item is ...:
        return item
    if isinstance(item, slice):
        return slice(*[None if n is None else size(n) for n in (item.start, item.stop, item.step)])
    value = tensor(build, item)
    is_known = value.rank == 0 and value.dtype != BOOL and ops.sizes_of(value) is not None
    return size(value) if is_known else value


@function("tf,operator.getitem ops.get_item")
def getitem(
    build: Builder, x: Any, key: Any = None, var: None = None, *, slice_spec: Any = None
) -> Value:
    key = key if slice_spec is None else slice_spec
    items = key if isinstance(key, list | tuple) else [key]
    return indexing.index(build, tensor(build, x), [_index(build, item) for item in items])


@function("tf.strided_slice")
def strided_slice(
    build: Builder,
    x: Any,
    begin: Any,
    end: Any,
    strides: Any = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    starts, stops = sizes(begin), sizes(end)
    steps = [1] * len(starts) if strides is None else sizes(strides)
    key: list[Any] = []
    for place, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        bit = 1 << place
        if (ellipsis_mask | new_axis_mask) & bit:
            key.append(... if ellipsis_mask & bit else None)
        elif shrink_axis_mask & bit:
            key.append(start)
        else:
            key.append(
                slice(None if begin_mask & bit else start, None if end_mask & bit else stop, step)
            )
    return indexing.index(build, tensor(build, x), key)


@function("tf,K.slice")
def block(build: Builder, x: Any, begin: Any, size: Any) -> Value:
    spans = zip(lengths(begin), lengths(size, -1), strict=True)
    key = [slice(start, None if length == -1 else start + length) for start, length in spans]
    return indexing.index(build, tensor(build, x), key)


function("ops.slice")(lambda build, x, start_indices, shape: block(build, x, start_indices, shape))


@function("ops,np.take")
def take(build: Builder, x: Any, indices: Any, axis: Any = None) -> Value:
    value, along = on_axis(build, tensor(build, x), axis)
    return indexing.take(build, value, tensor(build, indices), along)


@function("tf,K.gather tf.embedding_lookup")
def gather(
    build: Builder,
    x: Any,
    indices: Any,
    validate_indices: None = None,
    *,
    axis: Any = None,
    batch_dims: int = 0,
) -> Value:
    choice(batch_dims, "batch_dims", 0)
    choice(validate_indices, "validate_indices", None)
    return take(build, x, indices, 0 if axis is None else axis)
