"""NumPy's ways to pick and rearrange elements, in core ops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nnconv.errors import UnsupportedError
from nnconv.ir import INT64, Size, Value
from nnconv.limits import MAX_PARTS
from nnconv.ops.builder import Builder, normal_axis
from nnconv.ops.define import require
from nnconv.ops.movement import Span, replaced
from nnconv.sizes import at_most, ceil_divide, fixed, is_fixed, is_static, maximum, minimum
from nnconv.tensor import Tensor, concatenate


def _from_start(index: Size, size: Size) -> Size:
    """A negative index counts from the end. Where sizes are free, they may decide its sign."""
    if at_most(0, index):
        return index
    if at_most(index, -1):
        return index + size
    return index - size * maximum(minimum(index, 0), -1)


def span_of(start: Size | None, stop: Size | None, step: int, size: Size) -> Span:
    """Python's slice of an axis. Where sizes are free, it is taken not to be empty."""
    require(step != 0, "the step of a slice cannot be 0")
    bounds: list[Any] = [start, stop]
    if is_fixed(size) and is_static(bound for bound in bounds if bound is not None):
        taken = range(*slice(bounds[0], bounds[1], step).indices(size))
        if abs(step) > size and taken:
            return taken.start, taken.start + 1, 1
        return (taken.start, taken.stop, step) if taken else (0, 0, 1)
    # The low end can only fall short of the axis, and the high end only pass it.
    low, high = (start, stop) if step > 0 else (stop, start)
    first, last = (0, size) if step > 0 else (-1, size - 1)
    if low is None or at_most(low, 1 - 2**31):
        low = first
    elif not at_most(0, low):
        low = maximum(_from_start(low, size), first)
    if high is None or at_most(2**31 - 1, high):
        high = last
    elif at_most(high, -1):
        high = size + high
    else:
        high = minimum(_from_start(high, size), last)
    if abs(step) >= 2**31 - 1:
        return (low, low + 1, 1) if step > 0 else (high, high + 1, 1)
    return (low, high, step) if step > 0 else (high, low, step)


def index(build: Builder, x: Value, key: Sequence[Any]) -> Value:
    """x[key]. An item is a size, a slice of sizes, None, an ellipsis or one tensor of indices."""
    items = list(key)
    if not any(item is ... for item in items):
        items.append(...)
    skipped = x.rank - sum(item is not None and item is not ... for item in items)
    require(skipped >= 0 and items.count(...) == 1, f"it has too many indices for rank {x.rank}")
    at = items.index(...)
    items[at : at + 1] = [slice(None)] * skipped
    spans: list[Span] = []
    kept: list[Size | None] = []
    gathered: list[tuple[int, Value]] = []
    for item in items:
        if item is None:
            kept.append(None)
            continue
        size = x.shape[len(spans)]
        if isinstance(item, Value):
            gathered.append((len(kept), item))
            item = slice(None)
        if isinstance(item, slice):
            step = fixed(1 if item.step is None else item.step, "the step of a slice")
            kept.append(len(spans))
            spans.append(span_of(item.start, item.stop, step, size))
        else:
            is_outside = at_most(size, item) or at_most(item, -size - 1)
            require(not is_outside, f"index {item} is outside an axis of size {size}")
            place = _from_start(item, size)
            spans.append((place, place + 1, 1))
    if spans != [(0, size, 1) for size in x.shape]:
        x = build.Slice(x, spans=tuple(spans))
    sizes = x.shape
    x = build.reshape(x, [1 if axis is None else sizes[fixed(axis, "an axis")] for axis in kept])
    if gathered and (len(gathered) > 1 or len(spans) > len(kept) - kept.count(None)):
        raise UnsupportedError("it combines a tensor of indices with other indices")
    return take(build, x, gathered[0][1], gathered[0][0]) if gathered else x


def take(build: Builder, x: Value, indices: Value, axis: int) -> Value:
    axis = normal_axis(axis, x.rank)
    if indices.dtype.kind == "b":
        raise UnsupportedError("the shape of its result depends on the values of a mask")
    if indices.const is not None and indices.rank == 0:
        return index(build, x, [*[slice(None)] * axis, int(indices.const.numpy())])
    whole = indices if indices.dtype.kind in "iu" else build.Cast(indices, to=INT64)
    return build.Gather(x, whole, axis=axis)


def stack(build: Builder, parts: Sequence[Value], axis: int) -> Value:
    return build.concat([build.unsqueeze(part, [axis]) for part in parts], axis)


def unstack(build: Builder, x: Value, axis: int) -> list[Value]:
    count = fixed(x.shape[normal_axis(axis, x.rank)], "the axis to unstack")
    return [build.squeeze(part, [axis]) for part in split_evenly(build, x, count, axis)]


def split_evenly(build: Builder, x: Value, count: int, axis: int) -> list[Value]:
    """The first parts take what is left over."""
    require(0 < count <= MAX_PARTS, f"it cannot split into {count} parts")
    size = x.shape[normal_axis(axis, x.rank)]
    left_over = size % count if is_fixed(size) else 0
    sizes = [size // count + (1 if at_most(part + 1, left_over) else 0) for part in range(count)]
    return list(build.split(x, axis, sizes))


def reorder_gates(tensor: Tensor, order: Sequence[int], axis: int = 0) -> Tensor:
    """The equal parts of a recurrent layer's weight, in another order."""
    gates = tensor.split(len(order), axis)
    return concatenate([gates[gate] for gate in order], axis)


def flip(build: Builder, x: Value, axes: Sequence[int]) -> Value:
    flipped = {normal_axis(axis, x.rank) for axis in axes}
    return index(build, x, [slice(None, None, -1 if a in flipped else 1) for a in range(x.rank)])


def roll(build: Builder, x: Value, shift: int, axis: int) -> Value:
    size = x.shape[normal_axis(axis, x.rank)]
    cut = -shift % size
    if cut == 0:
        return x
    if not is_fixed(size):  # one of the two parts could turn out empty, which ncnn cannot hold
        start = size - shift % size if shift > 0 else cut
        return build.slice(build.concat([x, x], axis), axis, start, start + size)
    return build.concat([build.slice(x, axis, cut, size), build.slice(x, axis, 0, cut)], axis)


def pad_or_crop(
    build: Builder, x: Value, amounts: Mapping[int, tuple[Size, Size]], mode: str, value: float
) -> Value:
    """`amounts` has a (before, after) pair for some axes. A negative amount crops."""
    pairs: list[tuple[Size, Size]] = [(0, 0)] * x.rank
    for axis, (before, after) in amounts.items():
        # Written this way, the crop and the pad add up to the amount.
        cut = [maximum(amount, 0) - amount for amount in (before, after)]
        x = build.slice(x, axis, cut[0], x.shape[axis] - cut[1])
        pairs[axis] = maximum(before, 0), maximum(after, 0)
    return build.Pad(x, pads=tuple(pairs), mode=mode, value=value)


def tile(build: Builder, x: Value, repeats: Sequence[Size]) -> Value:
    require(not any(at_most(count, -1) for count in repeats), "a number of repeats is negative")
    x = build.unsqueeze(x, range(len(repeats) - x.rank))
    return build.Tile(x, repeats=(*[1] * (x.rank - len(repeats)), *repeats))


def repeat(build: Builder, x: Value, count: Size, axis: int) -> Value:
    """Each element `count` times in a row."""
    axis = normal_axis(axis, x.rank)
    cells = tile(build, build.unsqueeze(x, [axis + 1]), [count, *[1] * (x.rank - axis - 1)])
    return build.reshape(cells, replaced(x.shape, axis, x.shape[axis] * count))


def arange(build: Builder, start: Size, stop: Size, step: int, dtype: np.dtype[Any]) -> Value:
    require(step != 0, "the step of a range cannot be 0")
    count = ceil_divide(stop - start if step > 0 else start - stop, abs(step))
    y = build.arange(max(count, 0) if is_fixed(count) else count, dtype)
    y = y if step == 1 else build.Mul(y, step)
    return y if start == 0 else build.Add(y, build.size(start, dtype))


def one_hot(build: Builder, indices: Value, depth: Size, axis: int) -> Value:
    """Booleans, all false for an index outside the depth."""
    cells = build.unsqueeze(build.cast(indices, INT64), [axis])
    along_axis = replaced((1,) * cells.rank, normal_axis(axis, cells.rank), depth)
    return build.Equal(cells, build.reshape(build.arange(depth), along_axis))


def diagonal_offsets(build: Builder, rows: Size, columns: Size) -> Value:
    """A matrix of column minus row: 0 on the diagonal and positive above it."""
    return build.Sub(build.arange(columns), build.unsqueeze(build.arange(rows), [1]))
