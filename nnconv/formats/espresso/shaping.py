"""Layers that move elements. "Fixed" axis numbers count from w; N-D ones are NumPy's."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.espresso.layers import given_pads
from nnconv.formats.espresso.lifting import (
    Layer,
    as_images,
    espresso_layer,
    five_axes,
    known,
    like_images,
)
from nnconv.formats.espresso.reader import AXES
from nnconv.ir import Value
from nnconv.ir.types import with_rank
from nnconv.ops import Builder, indexing


def _to_rank(build: Builder, x: Value, rank: int) -> Value:
    return build.reshape(x, with_rank(x.shape, rank))


@espresso_layer("load_constant", reads=("nd_rank",))
def load_constant(layer: Layer, build: Builder) -> Value:
    return build.constant(layer.weights["value"])


@espresso_layer("copy", "cast")
def copy(layer: Layer, build: Builder, x: Value) -> Value:
    return build.Identity(x)


@espresso_layer("flatten", reads=("nd_axis",))
def flatten(layer: Layer, build: Builder, x: Value, *, mode: int = 0) -> Value:
    if known({0: False, 1: True}, "mode", mode):
        x = _to_rank(build, x, 4)
        x = build.move_axis(x, x.rank - 3, x.rank - 1)
    return build.reshape(x, (*with_rank(x.shape, 4)[:-3], -1, 1, 1))


@espresso_layer("reshape", reads=("dst_",), only={"mode": 0, "dynamic_shape": False})
def reshape(layer: Layer, build: Builder, x: Value) -> Value:
    sizes = [
        layer.config.get(f"dst_{axis}", 1) or old for axis, old in zip(AXES, with_rank(x.shape, 5))
    ]
    return build.reshape(x, sizes)


@espresso_layer("transpose", reads=("axis_",))
def transpose(layer: Layer, build: Builder, x: Value) -> Value:
    perm = [4 - layer.config.get(f"axis_{axis}", 4 - i) for i, axis in enumerate(AXES)]
    still = 5 - x.rank
    if perm[:still] != list(range(still)):
        return build.transpose(five_axes(build, x), perm)
    return build.transpose(x, [axis - still for axis in perm[still:]])


def _joined(build: Builder, parts: Sequence[Value], from_end: int) -> Value:
    rank = max(from_end, *[part.rank for part in parts])
    return build.concat([_to_rank(build, part, rank) for part in parts], -from_end)


@espresso_layer("concat")
def concat(layer: Layer, build: Builder, *parts: Value) -> Value:
    return _joined(build, parts, 3)


@espresso_layer("sequence_concat", only={"simple_concat": 1})
def sequence_concat(layer: Layer, build: Builder, *parts: Value) -> Value:
    return _joined(build, parts, 5)


@espresso_layer("general_concat", only={"interleave": False})
def general_concat(layer: Layer, build: Builder, *parts: Value, axis: int) -> Value:
    return build.concat(parts, axis)


@espresso_layer("stack_nd")
def stack(layer: Layer, build: Builder, *parts: Value, nd_axis: int) -> Value:
    return indexing.stack(build, parts, nd_axis)


@espresso_layer("split_nd", reads=("begin_",))
def split(layer: Layer, build: Builder, x: Value, *, nd_axis: int) -> Sequence[Value]:
    sizes = [shape[nd_axis] for shape in layer.shapes]
    begins = [layer.config.get(f"begin_{i}", 0) for i in range(len(sizes))]
    if any(begins) and begins != [0, *accumulate(sizes[:-1])]:
        raise UnsupportedError("the meaning of its begin keys is not known")
    if layer.is_resized and sum(sizes) != x.shape[nd_axis]:
        raise UnsupportedError("its parts are known only for the recorded input size")
    return build.split(x, nd_axis, sizes)


@espresso_layer("slice")
def slice_(layer: Layer, build: Builder, x: Value, *, axis: int, start: int, end: int) -> Value:
    x = _to_rank(build, x, known({0: 1, 1: 2, 2: 3}, "axis", axis))
    return build.slice(x, -1 - axis, *indexing.span_of(start, end, 1, x.shape[-1 - axis]))


@espresso_layer(
    "general_slice",
    reads=("begin_", "end_", "stride_", "squeeze_mask_", "static_sizes_"),
    only={"use_static_sizes": False},
)
def general_slice(layer: Layer, build: Builder, x: Value) -> Value:
    """Its suffixes run backwards: `_w` is axis 0."""
    config = layer.config
    key: list[Any] = []
    for suffix in AXES[::-1][: x.rank]:
        begin, end = (
            None if config.get(f"{side}_mask_{suffix}") else config[f"{side}_{suffix}"]
            for side in ("begin", "end")
        )
        is_squeezed = config.get(f"squeeze_mask_{suffix}")
        key.append(begin or 0 if is_squeezed else slice(begin, end, config[f"stride_{suffix}"]))
    if x.rank > 2 and indexing.index(build, x, [slice(None)] * 2 + key[2:]).shape != x.shape:
        raise UnsupportedError("which axes its keys for k, n and seq address is only a guess")
    return indexing.index(build, x, key)


def _axes(layer: Layer) -> list[int]:
    return [layer.config[f"axes_{i}"] for i in range(layer.config.get("size_of_axes", 0))]


@espresso_layer("squeeze", reads=("axes_", "size_of_axes", "nd_axis"))
def squeeze(layer: Layer, build: Builder, x: Value, *, squeeze_all: bool = False) -> Value:
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    return build.squeeze(x, ones if squeeze_all else _axes(layer))


@espresso_layer("expand_dims", reads=("axes_", "size_of_axes", "nd_axis"))
def expand_dims(layer: Layer, build: Builder, x: Value) -> Value:
    return build.unsqueeze(x, _axes(layer))


@espresso_layer("general_padding", reads=("pad_t", "pad_b", "pad_l", "pad_r"))
def general_padding(
    layer: Layer, build: Builder, x: Value, *, pad_pad_mode: int = 0, pad_value: float = 0.0
) -> Value:
    mode = known({0: "constant", 1: "reflect", 2: "edge"}, "pad_pad_mode", pad_pad_mode)
    x = _to_rank(build, x, 2)
    pads = (*[(0, 0)] * (x.rank - 2), *given_pads(layer))
    return build.Pad(x, pads=pads, mode=mode, value=float(pad_value))


@espresso_layer("tensor_zero_pad", reads=("pads_",))
def tensor_zero_pad(layer: Layer, build: Builder, x: Value, *, value: float = 0.0) -> Value:
    amounts = [layer.config.get(f"pads_{i}", 0) for i in range(2 * x.rank)]
    return build.Pad(x, pads=tuple(zip(amounts[::2], amounts[1::2])), value=float(value))


@espresso_layer("crop")
def crop(layer: Layer, build: Builder, x: Value, *, t: int, b: int, l: int, r: int) -> Value:  # noqa: E741
    if min(t, b, l, r) < 0:
        raise ModelError("it crops a negative number of cells")
    return build.slice(build.slice(x, -2, t, x.shape[-2] - b), -1, l, x.shape[-1] - r)


@espresso_layer("tile", reads=("dst_",))
def tile(layer: Layer, build: Builder, x: Value) -> Value:
    repeats = tuple(layer.config.get(f"dst_{axis}", 1) for axis in AXES)
    rank = max([x.rank, *[5 - axis for axis, count in enumerate(repeats) if count != 1]])
    return indexing.tile(build, _to_rank(build, x, rank), repeats[5 - rank :])


@espresso_layer("space_to_depth")
def space_to_depth(
    layer: Layer,
    build: Builder,
    x: Value,
    *,
    block_size: int,
    reverse: int = 0,
    pixel_shuffle: int = 0,
) -> Value:
    if block_size < 1:
        raise ModelError("its block size must be positive")
    move = build.DepthToSpace if reverse else build.SpaceToDepth
    y = move(as_images(build, x), block=block_size, blocks_first=not pixel_shuffle)
    return like_images(build, y, x)
