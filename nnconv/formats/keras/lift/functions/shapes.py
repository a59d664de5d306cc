"""Functions that rearrange elements or read shapes."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np

from nnconv import ops
from nnconv.formats.keras.lift.functions.arguments import (
    axes_of,
    choice,
    element_type,
    integer,
    integers,
    is_number,
    lengths,
    number,
    numbers,
    on_axis,
    sizes,
    tensor,
    tensors,
)
from nnconv.formats.keras.lift.functions.table import function
from nnconv.ir import INT32, Value
from nnconv.ops import Builder
from nnconv.ops.library import indexing
from nnconv.sizes import is_fixed, product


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
    return build.reshape(tensor(build, x), lengths(shape, -1))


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
    return build.broadcast_to(tensor(build, x), lengths(shape))


@function("tf.concat ops,np.concatenate")
def concat(build: Builder, x: Any, axis: Any = 0) -> Value:
    parts = tensors(build, *([x] if isinstance(x, Value) else x))
    return build.concat([on_axis(build, part, axis)[0] for part in parts], integer(axis or 0))


function("K.concatenate")(lambda build, x, axis=-1: concat(build, x, axis))
function("ops,np.append")(lambda build, x, y, axis=None: concat(build, [x, y], axis))
function("ops,np.hstack")(
    lambda build, x: concat(build, x, 1 if tensor(build, x[0]).rank > 1 else 0)
)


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
    parts = lengths(num_or_size_splits, -1)
    rest = value.shape[along] - sum(parts) - 1
    return list(build.split(value, along, [rest if part == -1 else part for part in parts]))


@function("ops,np.split ops,np.array_split")
def split_at(build: Builder, x: Any, indices_or_sections: Any, axis: Any = 0) -> list[Value]:
    if _is_count(indices_or_sections):
        return split_by_sizes(build, x, indices_or_sections, axis)
    value, along = on_axis(build, tensor(build, x), axis)
    cuts = pairwise([None, *sizes(indices_or_sections), None])
    return [indexing.index(build, value, [*[slice(None)] * along, slice(*cut)]) for cut in cuts]


@function("tf,K,ops,np.tile")
def tile(build: Builder, x: Any, repeats: Any) -> Value:
    return indexing.tile(build, tensor(build, x), sizes(repeats))


@function("tf,ops,np.repeat K.repeat_elements")
def repeat(build: Builder, x: Any, repeats: Any, axis: Any = None) -> Value:
    value, along = on_axis(build, tensor(build, x), axis)
    counts = lengths(repeats)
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
function("ops,np.flipud")(lambda build, x: flip(build, x, 0))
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
    value, widths = tensor(build, x), lengths(pads)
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
