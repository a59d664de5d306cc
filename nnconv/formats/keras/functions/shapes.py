"""Functions that rearrange elements, read shapes or make tensors."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np

from nnconv import ops
from nnconv.formats.keras.functions.arguments import (
    axes_of,
    choice,
    element_type,
    integer,
    integers,
    is_number,
    number,
    numbers,
    on_axis,
    size,
    sizes,
    tensor,
    tensors,
)
from nnconv.formats.keras.functions.table import function
from nnconv.ir import BOOL, INT32, Size, Value
from nnconv.ir.sizes import at_most, is_fixed, product
from nnconv.ops import Builder, indexing
from nnconv.ops.define import require


def _shape(item: Any, lowest: int = 0) -> list[Size]:
    shape = sizes(item)
    require(not any(at_most(size, lowest - 1) for size in shape), f"{shape} is not a shape")
    return shape


@function("tf,K.shape")
def shape_tensor(build: Builder, x: Any, dtype: Any = None) -> Value:
    return build.shape_of(tensor(build, x), element_type(dtype, INT32))


@function("K.int_shape ops,np.shape")
def shape_tuple(build: Builder, x: Any) -> tuple[int | Value, ...]:
    return tuple(n if is_fixed(n) else build.size(n, INT32) for n in tensor(build, x).shape)


function("tf.rank K,ops,np.ndim")(lambda build, x: tensor(build, x).rank)
function("tf,ops,np.size")(
    lambda build, x, dtype=None: build.size(
        product(tensor(build, x).shape), element_type(dtype, INT32)
    )
)
function("K,ops.dtype")(lambda build, x: tensor(build, x).dtype.name)
function("tf.ensure_shape")(lambda build, x, shape: tensor(build, x))


@function("tf,K,ops,np.reshape")
def reshape(build: Builder, x: Any, shape: Any) -> Value:
    return build.reshape(tensor(build, x), _shape(shape, -1))


function("K.flatten ops,np.ravel")(lambda build, x: reshape(build, x, [-1]))
function("K.batch_flatten")(lambda build, x: reshape(build, x, [x.shape[0], -1]))


@function("tf,K,ops,np.expand_dims")
def expand_dims(build: Builder, x: Any, axis: Any = -1) -> Value:
    return build.unsqueeze(tensor(build, x), integers(axis))


@function("tf,K,ops,np.squeeze")
def squeeze(build: Builder, x: Any, axis: Any = None) -> Value:
    value = tensor(build, x)
    if axis is None or not sizes(axis):
        axis = [axis for axis, size in enumerate(value.shape) if size == 1]
    return build.squeeze(value, integers(axis))


@function("tf,K,ops,np.transpose K.permute_dimensions")
def transpose(build: Builder, x: Any, perm: Any = None) -> Value:
    value = tensor(build, x)
    order = range(value.rank)[::-1] if perm is None else integers(perm)
    return build.transpose(value, [ops.normal_axis(axis, value.rank) for axis in order])


@function("ops,np.swapaxes")
def swapaxes(build: Builder, x: Any, axis1: int, axis2: int) -> Value:
    order = list(range(tensor(build, x).rank))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return transpose(build, x, order)


function("tf.matrix_transpose")(lambda build, x: swapaxes(build, x, -1, -2))


@function("ops,np.moveaxis")
def moveaxis(build: Builder, x: Any, source: Any, destination: Any) -> Value:
    rank = tensor(build, x).rank
    sources, places = (
        [ops.normal_axis(a, rank) for a in integers(given)] for given in (source, destination)
    )
    order = [axis for axis in range(rank) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return transpose(build, x, order)


@function("tf,ops,np.broadcast_to")
def broadcast_to(build: Builder, x: Any, shape: Any) -> Value:
    return build.broadcast_to(tensor(build, x), _shape(shape))


@function("tf.concat ops,np.concatenate")
def concat(build: Builder, x: Any, axis: Any = 0) -> Value:
    parts = tensors(build, *([x] if isinstance(x, Value) else x))
    return build.concat([on_axis(build, part, axis)[0] for part in parts], integer(axis or 0))


function("K.concatenate")(lambda build, x, axis=-1: concat(build, x, axis))
function("ops,np.append")(lambda build, x, y, axis=None: concat(build, [x, y], axis))
function("ops,np.hstack")(lambda build, x: concat(build, x, int(tensor(build, x[0]).rank > 1)))


@function("tf,K,ops,np.stack")
def stack(build: Builder, x: Any, axis: Any = 0) -> Value:
    return indexing.stack(
        build, tensors(build, *([x] if isinstance(x, Value) else x)), integer(axis)
    )


@function("tf,ops.unstack")
def unstack(build: Builder, x: Any, num: Any = None, axis: Any = 0) -> list[Value]:
    value, along = on_axis(build, tensor(build, x), axis)
    if num is not None:
        value = build.reshape(value, ops.replaced(value.shape, along, integer(num)))
    return indexing.unstack(build, value, along)


def _is_count(item: Any) -> bool:
    return item.rank == 0 if isinstance(item, Value) else is_number(item)


@function("tf.split")
def split_by_sizes(
    build: Builder, x: Any, num_or_size_splits: Any, axis: Any = 0, num: Any = None
) -> list[Value]:
    value, along = on_axis(build, tensor(build, x), axis)
    if _is_count(num_or_size_splits):
        return indexing.split_evenly(build, value, integer(num_or_size_splits), along)
    parts = _shape(num_or_size_splits, -1)
    rest = value.shape[along] - sum(parts) - 1
    return list(build.split(value, along, [rest if part == -1 else part for part in parts]))


@function("ops,np.split ops,np.array_split")
def split_at(build: Builder, x: Any, indices_or_sections: Any, axis: Any = 0) -> list[Value]:
    if _is_count(indices_or_sections):
        return split_by_sizes(build, x, indices_or_sections, axis)
    value, along = on_axis(build, tensor(build, x), axis)
    cuts = pairwise([None, *sizes(indices_or_sections), None])
    return [indexing.index(build, value, [*[slice(None)] * along, slice(*cut)]) for cut in cuts]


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
    spans = zip(_shape(begin), _shape(size, -1), strict=True)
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


@function("tf,K,ops,np.tile")
def tile(build: Builder, x: Any, repeats: Any) -> Value:
    return indexing.tile(build, tensor(build, x), sizes(repeats))


@function("tf,ops,np.repeat K.repeat_elements")
def repeat(build: Builder, x: Any, repeats: Any, axis: Any = None) -> Value:
    value, along = on_axis(build, tensor(build, x), axis)
    counts = _shape(repeats)
    if len(counts) == 1:
        return indexing.repeat(build, value, counts[0], along)
    cells = build.split(value, along, [1] * len(counts))
    parts = [indexing.repeat(build, *pair, along) for pair in zip(cells, counts) if pair[1] != 0]
    return build.concat(parts, along)


function("K.repeat")(lambda build, x, n: repeat(build, expand_dims(build, x, 1), n, 1))


@function("tf,K.reverse ops,np.flip")
def flip(build: Builder, x: Any, axis: Any = None) -> Value:
    value = tensor(build, x)
    return indexing.flip(build, value, axes_of(value, axis))


function("ops,np.fliplr")(lambda build, x: flip(build, x, 1))
function("tf.image.flip_left_right")(lambda build, x: flip(build, x, -2))
function("tf.image.flip_up_down")(lambda build, x: flip(build, x, -3))


@function("tf,ops,np.roll")
def roll(build: Builder, x: Any, shift: Any, axis: Any = None) -> Value:
    value = tensor(build, x)
    y = build.reshape(value, [-1]) if axis is None else value
    for count, along in np.broadcast(integers(shift), integers(axis or 0)):
        y = indexing.roll(build, y, int(count), int(along))
    return build.reshape(y, value.shape)


@function("ops,np.diff")
def diff(build: Builder, x: Any, n: int = 1, axis: Any = -1) -> Value:
    y, along = on_axis(build, numbers(build, x)[0], axis)
    for _ in range(choice(n, "n", *range(64))):
        count = y.shape[along]
        y = build.Sub(build.slice(y, along, 1, count), build.slice(y, along, 0, count - 1))
    return y


@function("tf,ops,np.pad")
def pad(
    build: Builder, x: Any, pads: Any, mode: str = "constant", constant_values: Any = 0
) -> Value:
    value, widths = tensor(build, x), _shape(pads)
    if len(widths) <= 2:
        widths = (widths * 2)[:2] * value.rank
    mode = choice(mode, "mode", "constant", "reflect", "symmetric", "edge", "wrap")
    fill = 0.0 if constant_values is None else number(constant_values)
    return build.Pad(
        value, pads=tuple(zip(widths[::2], widths[1::2], strict=True)), mode=mode, value=fill
    )


function("K.temporal_padding")(
    lambda build, x, padding=(1, 1): pad(build, x, [0, 0, padding, 0, 0])
)
