"""Layers that reshape, join, cut, pad and resize."""

from __future__ import annotations

from itertools import pairwise, permutations
from typing import Any

import numpy as np

from nnconv import ops
from nnconv.formats.ncnn.file.vocabulary import AXIS_LETTERS, NO_BATCH_AXIS, SIZE_IDS, UNSET
from nnconv.formats.ncnn.lift.registry import NcnnNode, blob_rank, core_axis, exact, lifts
from nnconv.formats.ncnn.lift.rules.sizes import evaluated, size_of
from nnconv.ir import Size, Value
from nnconv.ops import Builder, Sampling
from nnconv.sizes import at_most, fixed, is_fixed, is_static, minimum

# The ids of the offset, the size and the offset from the end.
_CROP_IDS = {"w": (0, 3, 6), "h": (1, 4, 7), "d": (13, 14, 15), "c": (2, 5, 8)}
_UNSETTLED = "it may sample by its factors or by its sizes, which differ"
_LARGEST_END = 2**31 - 2


def _reshaped(layer: NcnnNode, build: Builder, x: Value, sizes: list[Size]) -> Value:
    y = build.reshape(x, (1, *sizes))
    # Several free sizes would need a shape expression, which the layer may do without.
    layer.stays |= sum(not is_fixed(size) for size in y.shape) > 1
    return build.Identity(y) if y is x else y


@lifts("Reshape")
def reshape(layer: NcnnNode, build: Builder, x: Value, *others: Value) -> Value:
    batch_axes = {layer(key, NO_BATCH_AXIS) for key in (12, 13)}
    exact(batch_axes == {NO_BATCH_AXIS}, "it moves data across ncnn's batch axis")
    given: dict[str, Size] = {letter: layer(key, UNSET) for letter, key in SIZE_IDS.items()}
    rank = next((rank for rank, letter in enumerate("whcd") if given[letter] == UNSET), 4)
    if layer.text(6):
        listed = evaluated(layer.text(6), [x, *others])
        rank, layer.stays = len(listed), bool(others)
        given = dict(zip(AXIS_LETTERS[rank], reversed(listed)))
    sizes = [size_of(x, axis) if given[axis] == 0 else given[axis] for axis in AXIS_LETTERS[rank]]
    return _reshaped(layer, build, x, sizes)


@lifts("Flatten")
def flatten(layer: NcnnNode, build: Builder, x: Value) -> Value:
    layer.stays = x.rank == 2 and not is_static(x.shape)  # its rank may be only assumed
    return _reshaped(layer, build, x, [-1])


@lifts("Squeeze")
def squeeze(layer: NcnnNode, build: Builder, x: Value) -> Value:
    letters = enumerate(AXIS_LETTERS[x.rank - 1], 1)
    flagged = [axis for axis, letter in letters if layer(SIZE_IDS[letter])]
    layer.read |= set(SIZE_IDS.values())
    axes = [core_axis(axis, x) for axis in layer.integers(3)] or flagged
    dropped = [axis for axis in axes if fixed(x.shape[axis], "the size to squeeze") == 1]
    sizes = [size for axis, size in enumerate(x.shape) if axis and axis not in dropped]
    return _reshaped(layer, build, x, sizes or [1])


@lifts("ExpandDims")
def expand_dims(layer: NcnnNode, build: Builder, x: Value) -> Value:
    axes = [axis + 1 if axis >= 0 else axis for axis in layer.integers(3)]
    return _reshaped(layer, build, x, list(build.unsqueeze(x, axes).shape[1:]))


@lifts("Permute")
def permute(layer: NcnnNode, build: Builder, x: Value) -> Value:
    orders = list(permutations(range(1, x.rank)))
    exact(0 <= layer(0) < len(orders), f"its blob has no order {layer(0)}")
    return build.Transpose(x, perm=(0, *orders[layer(0)]))


@lifts("Concat")
def concat(layer: NcnnNode, build: Builder, *blobs: Value) -> Value:
    return build.Concat(*blobs, axis=core_axis(layer(0), blobs[0]))


@lifts("Slice", stays=True)
def split(layer: NcnnNode, build: Builder, x: Value) -> list[Value]:
    axis, sizes, cuts = core_axis(layer(1), x), layer.integers(0), layer.integers(2)
    length = x.shape[axis]
    ends: list[Size] = [0]
    for index in range(layer.outputs):
        left = layer.outputs - index
        if cuts:
            ends.append(length if left == 1 else _place(cuts[index], length, -1))
        else:
            share = (length - ends[-1]) // left if sizes[index] == UNSET else sizes[index]
            ends.append(ends[-1] + share)
    exact(not at_most(length + 1, ends[-1]), "its parts are longer than its input")
    return [build.slice(x, axis, *span) for span in pairwise(ends)]


def _place(index: Size, length: Size, last_from_end: int) -> Size:
    if at_most(index, last_from_end):
        return length + index
    exact(at_most(last_from_end + 1, index), "where it cuts depends on a free size")
    return index


@lifts("Crop", stays=True)
def crop(layer: NcnnNode, build: Builder, x: Value, *others: Value) -> Value:
    blobs = [x, *others]
    starts, ends, axes = (
        evaluated(layer.text(key + 10), blobs) or layer.integers(key) for key in (9, 10, 11)
    )
    if starts and ends:
        cut = [core_axis(fixed(axis, "its axis"), x) for axis in axes or range(x.rank - 1)]
        exact(len(set(cut)) == len(cut), "it cuts an axis twice")
        for at, start, end in zip(cut, starts, ends, strict=True):
            length = x.shape[at]
            is_whole = end == UNSET or at_most(_LARGEST_END, end)
            stop = length if is_whole else minimum(length, _place(end, length, 0))
            x = build.slice(x, at, 0 if start == UNSET else _place(start, length, -1), stop)
        return build.Identity(x)
    letters = AXIS_LETTERS[x.rank - 1]
    exact(not others or others[0].rank == x.rank, "its inputs differ in rank")
    for at, letter in enumerate(letters, 1):
        start, size, margin = map(layer, _CROP_IDS[letter])
        exact(min(start, margin) >= 0 and (others or size), "its offsets are not plain numbers")
        stop = start + others[0].shape[at] if others else x.shape[at] - margin
        x = build.slice(x, at, start, stop if others or size < 0 else minimum(stop, start + size))
    layer.read |= {size for _, size, _ in _CROP_IDS.values()}
    return build.Identity(x)


@lifts("Padding")
def padding(layer: NcnnNode, build: Builder, x: Value) -> Value:
    pairs = [(layer(key), layer(key + 1)) for key in (7, 0, 2)][-(x.rank - 1) :]
    exact(min(map(min, pairs)) >= 0, "its padding is negative")
    mode = {0: "constant", 1: "edge", 2: "reflect"}[layer(4)]
    pads = (*[(0, 0)] * (x.rank - len(pairs)), *pairs)
    is_wide = any(at_most(size, max(pair)) for size, pair in zip(x.shape, pads))
    exact(mode != "reflect" or not is_wide, "its reflect padding is wider than its input")
    layer.stays = mode != "constant" or any(pads[1])  # no window can take it in
    return build.Pad(x, pads=pads, mode=mode, value=layer.number(5))


@lifts("Tile", stays=True)
def tile(layer: NcnnNode, build: Builder, x: Value) -> Value:
    axis, count, repeats = layer(0), layer(1, 1), layer.integers(2)
    if not repeats:
        exact(axis >= 0, "its axis is negative")
        return build.Tile(x, repeats=ops.replaced((1,) * x.rank, core_axis(axis, x), count))
    exact(len(repeats) >= x.rank - 1, "it has fewer counts than its input has axes")
    exact(len(repeats) == x.rank - 1 or set(repeats) != {1}, "it may not raise the rank")
    # Channels stay channels, so an image gains its depth after them.
    added = [2] if (x.rank, len(repeats)) == (4, 4) else range(len(repeats) + 1 - x.rank)
    return build.Tile(build.unsqueeze(x, added), repeats=(1, *repeats))


@lifts("Flip", stays=True)
def flip(layer: NcnnNode, build: Builder, x: Value) -> Value:
    for axis in {core_axis(axis, x) for axis in layer.integers(0)}:
        x = build.slice(x, axis, x.shape[axis] - 1, -1, -1)
    return build.Identity(x)


@lifts("PixelShuffle", "Reorg", stays=True)
def blocks(layer: NcnnNode, build: Builder, x: Value) -> Value:
    blob_rank(x, 3)
    block = layer(0, 1)
    move = build.SpaceToDepth if layer.kind == "Reorg" else build.DepthToSpace
    is_whole = all(not is_fixed(size) or size % block == 0 for size in x.shape[2:])
    exact(layer.kind != "Reorg" or is_whole, "its stride does not divide its input")
    return move(x, block=block, blocks_first=bool(layer(1)))


@lifts("ShuffleChannel", stays=True)
def shuffle_channels(layer: NcnnNode, build: Builder, x: Value) -> Value:
    blob_rank(x, 3)
    given, other = layer(0, 1), x.shape[1] // layer(0, 1)
    counts = (other, given) if layer(1) else (given, other)
    groups = build.reshape(x, (1, *counts, *x.shape[2:]))
    return build.reshape(build.move_axis(groups, 1, 2), x.shape)


def _scaled(size: Size, factor: float) -> Size:
    if is_fixed(size):
        return int(np.float32(size) * np.float32(factor))
    top, bottom = factor.as_integer_ratio()
    exact(bottom <= 64, "the size of its result depends on how a free size is rounded")
    return size * top // bottom


@lifts("Interp", stays=True)
def interp(layer: NcnnNode, build: Builder, x: Value, *others: Value) -> Value:
    blob_rank(x, 2, 3)
    factors, aligned = (layer.number(1, 1.0), layer.number(2, 1.0)), layer(6)
    sizes: Any = (layer(3), layer(4))
    is_scaled = not (layer(5) or layer.text(9) or all(sizes))
    if layer.text(9):
        sizes = evaluated(layer.text(9), [x, *others])[::-1]
    elif layer(5):
        sizes = (size_of(others[0], "h"), size_of(others[0], "w"))
    elif is_scaled:
        sizes = (_scaled(size_of(x, "h"), factors[0]), _scaled(size_of(x, "w"), factors[1]))
    sizes, scales = tuple(sizes[2 - x.rank :]), None
    if layer(0) == 1:
        sampling = Sampling("nearest", "asymmetric", "floor")
        exact(not layer(5), _UNSETTLED)
        scales = factors[2 - x.rank :] if is_scaled else None
        return _nearest(build, x, sizes, sampling, scales)
    mode = {2: "linear", 3: "cubic"}[layer(0)]
    if is_scaled and not aligned:
        ratios = [factor.as_integer_ratio() for factor in factors[2 - x.rank :]]
        is_whole = all(a * p == b * q for a, b, (p, q) in zip(x.shape[2:], sizes, ratios))
        exact(is_whole, _UNSETTLED)
    least = 2 if mode == "linear" else 4
    exact(not any(at_most(size, least - 1) for size in x.shape[2:]), "its input is too small")
    sampling = Sampling(mode, "align_corners" if aligned else "half_pixel")
    return build.Resize(x, sizes=sizes, sampling=sampling)


def _nearest(
    build: Builder, x: Value, sizes: Any, sampling: Sampling, scales: tuple[float, ...] | None
) -> Value:
    """ncnn takes floor(index * step) in float32, which is not always the exact cell."""
    for axis, (old, new) in enumerate(zip(x.shape[2:], sizes)):
        if is_fixed(old) and is_fixed(new):
            exact(0 < new < 2**24, "the size of its result is out of range")
            scale = scales[axis] if scales else None
            step = 1 / np.float32(scale) if scale else np.float32(old) / np.float32(new)
            cells = np.minimum((np.arange(new, dtype=np.float32) * step).astype(np.int64), old - 1)
            if not np.array_equal(cells, sampling.nearest(old, new, scale)):
                x = build.Gather(x, cells, axis=axis + 2)
                scales = scales and ops.replaced(scales, axis, 1.0)
    return build.Resize(x, sizes=sizes, sampling=sampling, scales=scales)
