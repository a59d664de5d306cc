"""Functions that make tensors out of sizes."""

from __future__ import annotations

from math import ceil
from typing import Any

import numpy as np

from nnconv import ops
from nnconv.formats.keras.lift.functions.arguments import (
    element_type,
    integer,
    integers,
    lengths,
    number,
    size,
    sizes,
    tensor,
    tensors,
)
from nnconv.formats.keras.lift.functions.table import function
from nnconv.ir import FLOAT32, INT32, Value
from nnconv.ops import Builder
from nnconv.ops.library import indexing


@function("tf.fill ops,np.full")
def full(
    build: Builder, shape: Any, fill_value: Any = None, dtype: Any = None, *, value: Any = None
) -> Value:
    fill = tensor(build, value if fill_value is None else fill_value)
    return build.broadcast_to(build.cast(fill, element_type(dtype, fill.dtype)), lengths(shape))


@function("ops,np.full_like")
def full_like(build: Builder, x: Any, fill_value: Any, dtype: Any = None) -> Value:
    like = tensor(build, x)
    return full(build, like.shape, fill_value, element_type(dtype, like.dtype))


def _filled(name: str, fill: float) -> None:
    function(f"tf,K,ops,np.{name}")(
        lambda build, shape, dtype=None: full(build, shape, fill, dtype)
    )
    function(f"tf,K,ops,np.{name}_like")(
        lambda build, x, dtype=None, *, optimize=True: full_like(build, x, fill, dtype)
    )


_filled("zeros", 0.0)
_filled("ones", 1.0)


@function("tf.constant")
def constant(build: Builder, x: Any, dtype: Any = None, shape: Any = None) -> Value:
    value = tensor(build, x)
    value = build.cast(value, element_type(dtype, value.dtype))
    if shape is None:
        return value
    return build.reshape(value, sizes(shape)) if value.rank else full(build, shape, value)


function("K.constant")(
    lambda build, x, dtype=None, shape=None: constant(build, x, dtype or "float32", shape)
)


@function("K,ops,np.arange")
def arange(
    build: Builder, start: Any, stop: Any = None, step: Any = None, dtype: Any = None
) -> Value:
    bounds = [*((0, start) if stop is None else (start, stop)), 1 if step is None else step]
    values = tensors(build, *bounds)
    wanted = element_type(dtype, FLOAT32 if values[0].dtype == FLOAT32 else INT32)
    if all(ops.sizes_of(value) is not None for value in values):
        return indexing.arange(build, size(values[0]), size(values[1]), integer(values[2]), wanted)
    first, last, stride = map(number, bounds)
    steps = build.arange(max(ceil((last - first) / stride), 0), FLOAT32)
    return build.cast(build.Add(build.Mul(steps, stride), first), wanted)


function("tf.range")(
    lambda build, start, limit=None, delta=1, dtype=None: arange(build, start, limit, delta, dtype)
)


@function("tf,ops,np.linspace")
def linspace(
    build: Builder, start: Any, stop: Any, num: Any = 50, *, endpoint: bool = True
) -> Value:
    gaps = build.Max(build.size(size(num) - 1 if endpoint else size(num), FLOAT32), 1)
    shares = build.Div(build.arange(size(num), FLOAT32), gaps)
    return build.Add(build.Mul(shares, number(stop) - number(start)), number(start))


def _offsets(build: Builder, rows: Any, columns: Any) -> Value:
    return indexing.diagonal_offsets(build, size(rows), size(rows if columns is None else columns))


@function("ops,np.tri")
def tri(build: Builder, N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Value:
    return build.cast(build.LessOrEqual(_offsets(build, N, M), integer(k)), element_type(dtype))


@function("ops,np.eye")
def eye(build: Builder, N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Value:
    return build.cast(build.Equal(_offsets(build, N, M), integer(k)), element_type(dtype))


function("tf,K.eye")(
    lambda build, num_rows, *, num_columns=None, dtype=None: eye(
        build, num_rows, num_columns, 0, dtype
    )
)


def _band(build: Builder, x: Any, lowest: int, highest: int) -> Value:
    value = tensor(build, x)
    offsets = _offsets(build, *value.shape[-2:])
    inside = build.And(build.GreaterOrEqual(offsets, lowest), build.LessOrEqual(offsets, highest))
    return build.Where(inside, value, np.zeros((), value.dtype))


_FAR = 2**30

function("ops,np.tril")(lambda build, x, k=0: _band(build, x, -_FAR, integer(k)))
function("ops,np.triu")(lambda build, x, k=0: _band(build, x, integer(k), _FAR))


@function("tf.band_part v1.matrix_band_part")
def band_part(build: Builder, x: Any, num_lower: Any, num_upper: Any) -> Value:
    below, above = (_FAR if n < 0 else n for n in integers([num_lower, num_upper]))
    return _band(build, x, -below, above)


@function("tf.one_hot")
def one_hot(
    build: Builder,
    x: Any,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: Any = None,
    dtype: Any = None,
) -> Value:
    hits = indexing.one_hot(
        build, tensor(build, x), size(depth), -1 if axis is None else integer(axis)
    )
    if on_value is None and off_value is None:
        return build.cast(hits, element_type(dtype))
    on, off = tensors(
        build, 1 if on_value is None else on_value, 0 if off_value is None else off_value
    )
    return build.cast(build.Where(hits, on, off), element_type(dtype, on.dtype))


function("K,ops.one_hot")(
    lambda build, x, depth, axis=-1, dtype=None: one_hot(build, x, depth, None, None, axis, dtype)
)


@function("tf.sequence_mask")
def sequence_mask(build: Builder, lengths: Any, maxlen: Any, dtype: Any = "bool") -> Value:
    limits, places = tensors(
        build, build.unsqueeze(tensor(build, lengths), [-1]), build.arange(size(maxlen))
    )
    return build.cast(build.Greater(limits, places), element_type(dtype))
