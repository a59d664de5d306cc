"""Ops that read or write elements at given places."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.pt2.file.types import in_example
from nnconv.formats.pt2.lift.operands import Scalar, axes_of, tensor
from nnconv.formats.pt2.lift.registry import TorchNode, aten
from nnconv.ir import BOOL, INT64, Value
from nnconv.ir.types import broadcast, with_rank
from nnconv.limits import MAX_MADE_ELEMENTS
from nnconv.ops import Builder, Steps, normal_axis, replaced
from nnconv.ops.define import require
from nnconv.ops.known import elements_of
from nnconv.ops.library import indexing, scatter
from nnconv.sizes import at_most, fixed, product, static


def _take(build: Builder, x: Value, places: Value, axis: int) -> Value:
    """As a slice where the places are a range."""
    span = ops.span_listed_by(places)
    if span is None or at_most(x.shape[axis] + 1, span[1]):
        return indexing.take(build, x, places, axis)
    shape = (*x.shape[:axis], *places.shape, *x.shape[axis + 1 :])
    return build.reshape(build.slice(x, axis, *span), shape)


@aten("embedding", ignores=("padding_idx", "scale_grad_by_freq", "sparse"))
def embedding(node: TorchNode, build: Builder, *, weight: Value, indices: Value) -> Value:
    return indexing.take(build, weight, indices, 0)


@aten("index_select")
def index_select(node: TorchNode, build: Builder, x: Value, *, dim: int, index: Value) -> Value:
    return _take(build, x, build.reshape(index, [-1]), normal_axis(dim, x.rank))


@aten("take")
def take(node: TorchNode, build: Builder, x: Value, *, index: Value) -> Value:
    return indexing.take(build, build.reshape(x, [-1]), index, 0)


@aten("gather", ignores=("sparse_grad",))
def gather(node: TorchNode, build: Builder, x: Value, *, dim: int, index: Value) -> Value:
    return scatter.take_along_axis(build, x, index, normal_axis(dim, x.rank))


@aten("take_along_dim")
def take_along(
    node: TorchNode, build: Builder, x: Value, *, indices: Value, dim: int | None = None
) -> Value:
    if dim is None:
        return take(node, build, x, index=build.reshape(indices, [-1]))
    axis = normal_axis(dim, x.rank)
    shape = broadcast([replaced(own.shape, axis, 1) for own in (x, indices)])
    x, indices = (build.broadcast_to(v, replaced(shape, axis, v.shape[axis])) for v in (x, indices))
    return scatter.take_along_axis(build, x, indices, axis)


def _by_axis(build: Builder, indices: Sequence[Value | None]) -> dict[int, Value]:
    """The tensor of places for each indexed axis. A mask stands for the places where it is true."""
    places: list[Value | None] = []
    for item in indices:
        if item is None or item.dtype.name not in ("bool", "uint8"):
            places.append(item)
        elif (mask := elements_of(item)) is not None:
            places += map(build.constant, np.nonzero(mask))
        else:
            raise UnsupportedError("the number of elements that it picks depends on the data")
    return {axis: item for axis, item in enumerate(places) if item is not None}


def _first_result_axis(axes: Sequence[int]) -> int:
    """As in NumPy: where the indexed axes were if they adjoin, and otherwise in front."""
    return axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0


@aten("index _unsafe_index")
def index(node: TorchNode, build: Builder, x: Value, *, indices: Sequence[Value | None]) -> Value:
    places = _by_axis(build, indices)
    axes, shape = list(places), broadcast([item.shape for item in places.values()])
    at, others = _first_result_axis(axes), [axis for axis in range(x.rank) if axis not in places]
    x = build.transpose(x, [*others[:at], *axes, *others[at:]])
    before, sizes, after = x.shape[:at], x.shape[at : at + len(axes)], x.shape[at + len(axes) :]
    varying = [
        axis
        for item in places.values()
        for axis, size in enumerate(with_rank(item.shape, len(shape)))
        if size != 1
    ]
    if varying == sorted(set(varying)):  # each runs along axes of its own, so they pick in turn
        for axis, item in enumerate(places.values(), at):
            x = _take(build, x, build.reshape(item, [product(item.shape)]), axis)
        return build.reshape(x, (*before, *shape, *after))
    flat = build.size(0)
    for size, item in zip(sizes, places.values()):
        flat = build.Add(build.Mul(flat, build.size(size)), scatter.from_start(build, item, size))
    return build.Gather(build.reshape(x, (*before, product(sizes), *after)), flat, axis=at)


@aten("index_put _unsafe_index_put")
def index_put(
    node: TorchNode,
    build: Builder,
    x: Value,
    *,
    indices: Sequence[Value | None],
    values: Value,
    accumulate: bool = False,
) -> Value:
    values, (*skipped, last) = build.cast(values, x.dtype), indices
    if last and last.dtype == BOOL and not any(skipped) and product(values.shape) == 1:
        mask = build.reshape(last, (*last.shape, *[1] * (x.rank - len(skipped) - last.rank)))
        new = build.reshape(values, ())
        return build.Where(mask, build.Add(x, new) if accumulate else new, x)
    places = _by_axis(build, indices)
    axes, shape = list(places), broadcast([item.shape for item in places.values()])
    at, others = _first_result_axis(axes), [axis for axis in range(x.rank) if axis not in places]
    rest = [x.shape[axis] for axis in others]
    values = build.squeeze(values, range(values.rank - len(shape) - len(rest)))
    values = build.broadcast_to(values, (*rest[:at], *shape, *rest[at:]))
    end = at + len(shape)
    values = build.transpose(values, [*range(at, end), *range(at), *range(end, values.rank)])
    lines = [build.broadcast_to(build.cast(item, INT64), shape) for item in places.values()]
    front, coordinates = build.transpose(x, axes + others), indexing.stack(build, lines, -1)
    y = scatter.scatter_nd(build, front, coordinates, values, "sum" if accumulate else None)
    return build.transpose(y, ops.inverse(axes + others))


@aten("index_copy index_add index_fill")
def index_update(
    node: TorchNode,
    build: Builder,
    x: Value,
    *,
    dim: int,
    index: Value,
    source: Value | None = None,
    value: Scalar = 0,
    alpha: Scalar = 1,
) -> Value:
    values = source or tensor(build, value, x.dtype)
    values = values if alpha == 1 else build.Mul(values, tensor(build, alpha, x.dtype))
    indices = [*[None] * normal_axis(dim, x.rank), build.reshape(index, [-1])]
    return index_put(node, build, x, indices=indices, values=values, accumulate="add" in node.op)


_REDUCTIONS = {
    None: None,
    "add": "sum",
    "sum": "sum",
    "multiply": "prod",
    "prod": "prod",
    "amax": "max",
    "amin": "min",
}


@aten(
    "scatter scatter_add scatter_reduce",
    choices={"reduce": tuple(_REDUCTIONS), "include_self": (True,)},
)
def scatter_(
    node: TorchNode,
    build: Builder,
    x: Value,
    *,
    dim: int,
    index: Value,
    src: Value | None = None,
    value: Scalar = 0,
    reduce: str | None = None,
    include_self: bool = True,
) -> Value:
    if src is None:
        updates = build.broadcast_to(tensor(build, value, x.dtype), index.shape)
    else:
        updates = indexing.index(build, src, [slice(size) for size in index.shape])
    kind = "sum" if node.op == "scatter_add" else _REDUCTIONS[reduce]
    return scatter.put_along_axis(build, x, index, updates, normal_axis(dim, x.rank), kind)


@aten("diagonal diagonal_copy")
def diagonal(
    node: TorchNode, build: Builder, x: Value, *, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Value:
    axes = axes_of(x, [dim1, dim2])
    x = build.transpose(x, [*[axis for axis in range(x.rank) if axis not in axes], *axes])
    rows, columns = static(x.shape[-2:], "the size of its matrix")
    row, column = max(-offset, 0), max(offset, 0)
    count, start = min(rows - row, columns - column), row * columns + column
    flat = build.reshape(x, (*x.shape[:-2], rows * columns))
    return build.slice(flat, -1, start, start + (count - 1) * (columns + 1) + 1, columns + 1)


def _grid(starts: int, sizes: Sequence[int], steps: Sequence[int]) -> Any:
    """The places `start + i * step + j * step + ...`, for every (i, j, ...) within the sizes."""
    require(0 < prod(sizes) <= MAX_MADE_ELEMENTS >> 4, f"it cannot pick {list(sizes)} elements")
    lines = np.ix_(*[np.arange(size) * step for size, step in zip(sizes, steps, strict=True)])
    return sum(lines, np.asarray(starts))


@aten("unfold unfold_copy")
def unfold(
    node: TorchNode, build: Builder, x: Value, *, dimension: int, size: int, step: int
) -> Value:
    axis = normal_axis(dimension, x.rank)
    count = (x.shape[axis] - size) // step + 1
    if size == step:
        cut = build.slice(x, axis, 0, count * size)
        y = build.reshape(cut, (*x.shape[:axis], count, size, *x.shape[axis + 1 :]))
    else:
        places = _grid(0, [fixed(count, "its number of windows"), size], [step, 1])
        y = build.Gather(x, places, axis=axis)
    return build.move_axis(y, axis + 1, -1)


@aten("as_strided as_strided_copy")
def as_strided(
    node: TorchNode,
    build: Builder,
    x: Value,
    *,
    size: Steps,
    stride: Steps,
    storage_offset: int | None = None,
) -> Value:
    """The strides count in x's memory, whose layout the file records for the exported shape."""
    assert node.first_record is not None
    strides = in_example(node.first_record, "strides")
    is_alike = all(
        count == 1 or a == b for count, a, b in zip(node.exported_shape, stride, strides)
    )
    if x.shape == tuple(size) and is_alike and storage_offset is None:
        return x
    shape = static(x.shape, "the shape of its input")
    if shape != node.exported_shape:
        raise UnsupportedError("its strides hold only for the sizes of a fixed export")
    order = sorted(range(x.rank), key=lambda axis: -strides[axis])
    is_dense = all(
        shape[axis] == 1 or strides[axis] == prod([shape[inner] for inner in order[at + 1 :]])
        for at, axis in enumerate(order)
    )
    first = node.first_record["storage_offset"]["as_int"]
    start = 0 if storage_offset is None else storage_offset - first
    places = _grid(start, static(size, "its size"), static(stride, "its stride"))
    if not is_dense or places.min() < 0 or places.max() >= prod(shape):
        raise UnsupportedError("it may read memory outside its input")
    return _take(build, build.reshape(build.transpose(x, order), [-1]), build.constant(places), 0)
