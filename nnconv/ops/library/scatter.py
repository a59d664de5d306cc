"""Gathers and scatters by tensors of coordinates, in core ops."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnconv.errors import UnsupportedError
from nnconv.ir import INT64, Shape, Size, Value
from nnconv.ir.types import same_size
from nnconv.limits import MAX_MADE_ELEMENTS
from nnconv.ops.builder import Builder
from nnconv.ops.define import require
from nnconv.ops.known import as_span, elements_of
from nnconv.ops.library.indexing import index, one_hot, unstack
from nnconv.ops.movement import Concat, Expand, Reshape, Span, replaced, span_length
from nnconv.ops.progressions import progression_of, span_listed_by
from nnconv.sizes import at_most, fixed, is_fixed, is_static, product, static

_FEW_PLACES = 8
_COMBINERS = {"sum": "Add", "prod": "Mul", "max": "Max", "min": "Min"}


def from_start(build: Builder, indices: Value, size: Size) -> Value:
    """Indices that may count from the end, counted from the start."""
    indices = build.cast(indices, INT64)
    if (known := progression_of(indices)) and (ends := known.bounds()) and at_most(0, ends[0]):
        return indices
    return build.Add(
        indices, build.Mul(build.cast(build.Less(indices, 0), INT64), build.size(size))
    )


def _checked(places: NDArray[Any], sizes: Any) -> NDArray[Any]:
    places, sizes = places.astype(np.int64), np.asarray(sizes, np.int64)
    require(bool(((-sizes <= places) & (places < sizes)).all()), "an index is out of range")
    return places % sizes


def _strides(sizes: Sequence[int]) -> NDArray[Any]:
    return np.array([prod(sizes[axis + 1 :]) for axis in range(len(sizes))], np.int64)


def _coordinates(places: NDArray[Any], axis: int) -> NDArray[Any]:
    """All the coordinates of each element, given those along one axis."""
    grid = np.indices(places.shape)
    grid[axis] = places
    return np.moveaxis(grid, 0, -1)


def gather_nd(build: Builder, x: Value, indices: Value, batch_rank: int = 0) -> Value:
    """The last axis of `indices` holds coordinates in the axes of x after the shared batch."""
    (depth,) = static(indices.shape[-1:], "the number of coordinates")
    end = batch_rank + depth
    require(end <= x.rank and batch_rank < indices.rank, "its indices do not fit its data")
    for size, given in zip(x.shape[:batch_rank], indices.shape):
        same_size(size, given, "the batches of its data and its indices")
    if end == 1:
        return build.Gather(x, build.squeeze(indices, [-1]), axis=0)
    sizes = x.shape[batch_rank:end]
    lists_ranges = indices.op is Concat and all(map(progression_of, _columns(indices)))
    if lists_ranges or not is_static(sizes):
        flat = _flat_places(build, indices, sizes)
    elif (known := elements_of(indices)) is not None:
        flat = build.constant(_checked(known, sizes) @ _strides(sizes))
    else:
        wrapped = build.Mod(build.cast(indices, INT64), np.array(sizes, np.int64))
        flat = build.reduce("sum", build.Mul(wrapped, _strides(sizes)), [-1], keep=False)
    if (samples := product(x.shape[:batch_rank])) != 1:
        starts = build.Mul(build.arange(samples), build.size(product(sizes)))
        shape = (*x.shape[:batch_rank], *[1] * (flat.rank - batch_rank))
        flat = build.Add(flat, build.reshape(starts, shape))
    return build.Gather(build.reshape(x, (samples * product(sizes), *x.shape[end:])), flat, axis=0)


def _columns(indices: Value) -> Sequence[Value]:
    """The parts from which the coordinates were joined."""
    is_joined = indices.op is Concat and indices.producer.attrs["axis"] == indices.rank - 1
    return indices.producer.inputs if is_joined else [indices]


def _flat_places(build: Builder, indices: Value, sizes: Shape) -> Value:
    """Each coordinate is taken by itself, so that one that is a range can be seen to be."""
    columns = [column for part in _columns(indices) for column in unstack(build, part, -1)]
    terms = [
        build.Mul(from_start(build, column, size), build.size(product(sizes[axis + 1 :])))
        for axis, (column, size) in enumerate(zip(columns, sizes))
        if size != 1
    ]
    return reduce(build.Add, terms) if terms else build.full(indices.shape[:-1], 0, INT64)


def take_along_axis(build: Builder, x: Value, indices: Value, axis: int) -> Value:
    require(indices.rank == x.rank, "its indices and its data differ in rank")
    for other, size in enumerate(indices.shape):
        require(other == axis or not at_most(x.shape[other] + 1, size), "it has too many indices")
        x = x if other == axis else build.slice(x, other, 0, size)
    if (known := elements_of(indices)) is not None and known.size:
        lines = np.moveaxis(known, axis, -1).reshape(-1, known.shape[axis])
        if (lines == lines[0]).all():
            return build.Gather(x, build.constant(lines[0]), axis=axis)
        return gather_nd(build, x, build.constant(_coordinates(known, axis)))
    size = x.shape[axis]
    places = progression_of(indices)
    if places and all(step == 0 for step in replaced(places.steps, axis, 0)):
        line = index(build, indices, replaced((0,) * x.rank, axis, slice(None)))
        return build.Gather(x, line, axis=axis)
    if at_most(MAX_MADE_ELEMENTS + 1, product(indices.shape) * size):
        raise UnsupportedError("its indices are computed, and too many to compare with each place")
    is_chosen = one_hot(build, from_start(build, indices, size), size, axis + 1)
    numbers = build.cast(x, INT64) if x.dtype.kind == "b" else x
    chosen = build.Where(is_chosen, build.unsqueeze(numbers, [axis]), 0)
    return build.cast(build.reduce("sum", chosen, [axis + 1], keep=False), x.dtype)


def put_along_axis(
    build: Builder, x: Value, indices: Value, updates: Value, axis: int, kind: str | None
) -> Value:
    require(indices.rank == x.rank, "its indices and its data differ in rank")
    coordinates = build.constant(_coordinates(_known_places(indices), axis))
    return scatter_nd(build, x, coordinates, updates, kind)


def _known_places(indices: Value) -> NDArray[Any]:
    if (known := elements_of(indices)) is None:
        raise UnsupportedError("the places that it writes to must be constant")
    return known


def scatter_nd(build: Builder, x: Value, indices: Value, updates: Value, kind: str | None) -> Value:
    """x with `updates` at some coordinates, combined by a `kind` of reduction or else replacing."""
    (depth,) = static(indices.shape[-1:], "the number of coordinates")
    require(depth <= x.rank, "its indices do not fit its data")
    if 0 in indices.shape[:-1]:
        return build.Identity(x)
    if box := _listed_box(indices):
        return assign(build, x, box, updates, kind)
    count = product(indices.shape[:-1])
    if is_fixed(count) and count <= _FEW_PLACES and elements_of(indices) is None:
        return _put_by_comparison(build, x, indices, updates, kind, count)
    places = _known_places(indices)
    sizes = static(x.shape[:depth], "the shape that it writes to")
    places = _checked(places, sizes).reshape(-1, depth)
    if box := _filled_box(places):
        return assign(build, x, box, updates, kind)
    rows = build.reshape(x, (prod(sizes), *x.shape[depth:]))
    updates = build.reshape(updates, (len(places), *x.shape[depth:]))
    y = _put_rows(build, rows, places @ _strides(sizes), updates, kind)
    return build.reshape(y, x.shape)


def _put_by_comparison(
    build: Builder, x: Value, indices: Value, updates: Value, kind: str | None, count: int
) -> Value:
    """One update at a time, for places that the model computes."""
    depth = fixed(indices.shape[-1], "the number of coordinates")
    sizes, rest = x.shape[:depth], x.shape[depth:]
    places = build.reshape(_flat_places(build, indices, sizes), (count,))
    y = build.reshape(x, (product(sizes), *rest))
    updates = build.reshape(updates, (count, *rest))
    for place, update in zip(unstack(build, places, 0), unstack(build, updates, 0)):
        is_chosen = build.unsqueeze(one_hot(build, place, y.shape[0], 0), range(1, y.rank))
        new = getattr(build, _COMBINERS[kind])(y, update) if kind else update
        y = build.Where(is_chosen, new, y)
    return build.reshape(y, x.shape)


def _listed_box(indices: Value) -> list[Span] | None:
    """The slices that PyTorch writes as one broadcast range for each coordinate."""
    box, varying = [], []
    for column in _columns(indices):
        if column.shape[-1] != 1:
            return None
        if column.op is Reshape and column.producer.inputs[0].shape == column.shape[:-1]:
            column = column.producer.inputs[0]
        while column.op is Expand:
            column = column.producer.inputs[0]
        varying += [axis for axis, size in enumerate(column.shape) if size != 1]
        if sum(size != 1 for size in column.shape) > 1 or not (span := span_listed_by(column)):
            return None
        box.append(span)
    return box if varying == [axis for axis, n in enumerate(indices.shape[:-1]) if n != 1] else None


def _filled_box(places: NDArray[Any]) -> list[Span] | None:
    """The slices whose cells these coordinates list, in order."""
    lines = [np.unique(column) for column in places.T]
    box = [span for span in map(as_span, lines) if span]
    if len(box) != len(lines) or prod(map(len, lines)) != len(places):
        return None
    grid = np.stack(np.meshgrid(*lines, indexing="ij"), -1)
    return box if np.array_equal(grid.reshape(places.shape), places) else None


def assign(
    build: Builder, x: Value, box: Sequence[Span], updates: Value, kind: str | None
) -> Value:
    """x[box] = updates"""
    if 0 in updates.shape:
        return x
    nested = [x]
    for axis, span in enumerate(box):
        require(not at_most(x.shape[axis] + 1, span[1]), "an index is out of range")
        nested.append(build.slice(nested[-1], axis, *span))
    y = build.reshape(updates, nested[-1].shape)
    if kind:
        y = getattr(build, _COMBINERS[kind])(nested[-1], y)
    for axis, (start, stop, step) in reversed(list(enumerate(box))):
        around, size = nested[axis], x.shape[axis]
        if step == 1 or span_length((start, stop, step)) == 1:
            stop = stop if step == 1 else start + 1
            before = [build.slice(around, axis, 0, start)] if start != 0 else []
            after = [build.slice(around, axis, stop, size)] if stop != size else []
            y = build.concat([*before, y, *after], axis)
        else:
            places = np.arange(*static((start, stop, step), "a stepped slice that it writes to"))
            y = _replace(build, around, places, y, axis)
    return y


def _count_places(x: Value, axis: int) -> int:
    (size,) = static([x.shape[axis]], "the shape that it writes to")
    if size > MAX_MADE_ELEMENTS:
        raise UnsupportedError("it writes to scattered places of too large a tensor")
    return size


def _replace(build: Builder, x: Value, places: NDArray[Any], updates: Value, axis: int) -> Value:
    sources = np.arange(_count_places(x, axis))
    sources[places] = len(sources) + np.arange(len(places))
    return build.Gather(build.concat([x, updates], axis), sources, axis=axis)


def _put_rows(
    build: Builder, x: Value, places: NDArray[Any], updates: Value, kind: str | None
) -> Value:
    if kind is None:
        return _replace(build, x, places, updates, 0)
    # Each touched row reduces a list of itself and its updates, filled up with what has no effect.
    order = np.argsort(places, kind="stable")
    touched, firsts, counts = np.unique(places[order], return_index=True, return_counts=True)
    size, depth = _count_places(x, 0), int(counts.max()) + 1
    if len(touched) * depth > MAX_MADE_ELEMENTS:
        raise UnsupportedError("too many of its updates go to one place")
    parts, lists = [x, updates], np.repeat(touched[:, None], depth, 1)
    if kind in ("sum", "prod"):
        parts.append(build.full(replaced(x.shape, 0, 1), 1 if kind == "prod" else 0, x.dtype))
        lists[:, 1:] = size + len(places)
    turns = np.arange(len(places)) - np.repeat(firsts, counts)
    lists[np.repeat(np.arange(len(touched)), counts), turns + 1] = size + order
    listed = build.Gather(build.concat(parts, 0), lists, axis=0)
    return _replace(build, x, touched, build.reduce(kind, listed, [1], keep=False), 0)
