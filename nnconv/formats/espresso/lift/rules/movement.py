"""Layers that move elements. "Fixed" axis numbers count from w; N-D ones are NumPy's."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from nnconv import ops
from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.espresso.file.reader import AXES
from nnconv.formats.espresso.lift.registry import (
    EspressoLayer,
    as_images,
    espresso_layer,
    known,
    like_images,
)
from nnconv.formats.espresso.lift.rules.weighted import given_pads
from nnconv.ir import FLOAT32, Value
from nnconv.ir.types import with_rank
from nnconv.ops import Builder
from nnconv.ops.library import indexing


def _to_rank(build: Builder, x: Value, rank: int) -> Value:
    return build.reshape(x, with_rank(x.shape, rank))


@espresso_layer("load_constant", reads=("nd_rank",))
def load_constant(layer: EspressoLayer, build: Builder) -> Value:
    return build.constant(layer.weights["value"])


@espresso_layer("copy", "cast")
def copy(layer: EspressoLayer, build: Builder, x: Value) -> Value:
    return build.Identity(x)


@espresso_layer("flatten", reads=("nd_axis",))
def flatten(layer: EspressoLayer, build: Builder, x: Value, *, mode: int = 0) -> Value:
    if known({0: False, 1: True}, "mode", mode):
        x = _to_rank(build, x, 4)
        x = build.move_axis(x, x.rank - 3, x.rank - 1)
    return build.reshape(x, (*with_rank(x.shape, 4)[:-3], -1, 1, 1))


@espresso_layer("reshape", reads=("dst_",))
def reshape(
    layer: EspressoLayer,
    build: Builder,
    x: Value,
    shape: Value | None = None,
    *,
    mode: int = 0,
    dynamic_shape: bool = False,
) -> Value:
    is_channels_last = known({0: False, 1: True}, "mode", mode)
    if shape is not None and not is_channels_last:
        return _reshape_to_computed(layer, build, x, shape)
    if shape is not None or dynamic_shape:
        raise UnsupportedError("this kind of dynamic shape is not known")
    sizes = [
        layer.config.get(f"dst_{axis}", 1) or old for axis, old in zip(AXES, with_rank(x.shape, 5))
    ]
    if not is_channels_last:
        return build.reshape(x, sizes)
    x = _to_rank(build, x, 3)
    outer = [] if sizes[0] == 1 else sizes[:1]
    y = build.move_axis(x, x.rank - 3, x.rank - 1)
    y = build.reshape(y, [*outer, sizes[1], *sizes[3:], sizes[2]])
    return build.move_axis(y, y.rank - 1, y.rank - 3)


def _reshape_to_computed(layer: EspressoLayer, build: Builder, x: Value, shape: Value) -> Value:
    if (sizes := ops.sizes_of(shape)) is None:
        raise UnsupportedError("its shape depends on the values of an input")
    y = build.reshape(x, sizes)
    # Create ML's classifiers end so: rows of scores, which are recorded as channels.
    is_scores = y.rank == 2 and layer.shapes[0][-3:] == (y.shape[1], 1, 1)
    if is_scores and all(reader.name == "softmax" for reader in layer.readers):
        return build.unsqueeze(y, [2, 3])
    return y


@espresso_layer("get_shape", only={"axis": -1})
def get_shape(layer: EspressoLayer, build: Builder, x: Value) -> Value:
    return build.shape_of(x, FLOAT32)


@espresso_layer("gather_nd", reads=("allow_negative_indices", "validate_indices"), only={"mode": 0})
def gather(
    layer: EspressoLayer, build: Builder, x: Value, indices: Value, *, axis: int = 0
) -> Value:
    """A plain gather. Its axis is taken to be N-D only where a fixed one would not fit as well."""
    sizes, places = layer.input_shapes
    chosen, other = ops.normal_axis(axis, x.rank), x.rank - 1 - axis
    results = {(*sizes[:at], *places, *sizes[at + 1 :]) for at in (chosen, other)}
    if axis >= 0 and chosen != other and len(results) == 1:
        raise UnsupportedError("from which end its axis is counted is not known")
    return indexing.take(build, x, indices, chosen)


@espresso_layer("transpose", reads=("axis_",))
def transpose(layer: EspressoLayer, build: Builder, x: Value) -> Value:
    perm = [4 - layer.config.get(f"axis_{axis}", 4 - i) for i, axis in enumerate(AXES)]
    still = 5 - x.rank
    if perm[:still] != list(range(still)):
        return build.transpose(_to_rank(build, x, 5), perm)
    return build.transpose(x, [axis - still for axis in perm[still:]])


def _joined(build: Builder, parts: Sequence[Value], from_end: int) -> Value:
    rank = max(from_end, *[part.rank for part in parts])
    return build.concat([_to_rank(build, part, rank) for part in parts], -from_end)


@espresso_layer("concat")
def concat(layer: EspressoLayer, build: Builder, *parts: Value) -> Value:
    return _joined(build, parts, 3)


@espresso_layer("sequence_concat", only={"simple_concat": 1})
def sequence_concat(layer: EspressoLayer, build: Builder, *parts: Value) -> Value:
    return _joined(build, parts, 5)


@espresso_layer("general_concat")
def general_concat(layer: EspressoLayer, build: Builder, *parts: Value, axis: int) -> Value:
    rank = max(part.rank for part in parts)
    return _joined(build, parts, rank - ops.normal_axis(axis, rank))


@espresso_layer("stack_nd")
def stack(layer: EspressoLayer, build: Builder, *parts: Value, nd_axis: int) -> Value:
    return indexing.stack(build, parts, nd_axis)


@espresso_layer("split_nd", reads=("begin_",))
def split(
    layer: EspressoLayer, build: Builder, x: Value, *, nd_axis: int, num_splits: int = 0
) -> Sequence[Value]:
    """The compiler puts the sizes in the `begin_` keys, or 0 for equal parts."""
    sizes = [shape[nd_axis] for shape in layer.shapes]
    given = [layer.config.get(f"begin_{i}", 0) for i in range(len(sizes))]
    if num_splits not in (0, len(sizes)):
        raise ModelError(f"it has {len(sizes)} outputs for {num_splits} parts")
    if any(given) and given not in (sizes, [0, *accumulate(sizes[:-1])]):
        raise UnsupportedError("the meaning of its begin keys is not known")
    if layer.is_resized and sum(sizes) != (length := x.shape[nd_axis]):
        if any(given) or len(set(sizes)) > 1 or length % len(sizes) != 0:
            raise UnsupportedError("its parts are known only for the recorded input size")
        return indexing.split_evenly(build, x, len(sizes), nd_axis)
    return build.split(x, nd_axis, sizes)


@espresso_layer("slice")
def slice_(
    layer: EspressoLayer, build: Builder, x: Value, *, axis: int, start: int, end: int
) -> Value:
    x = _to_rank(build, x, known(dict(enumerate(range(1, 6))), "axis", axis))
    return build.slice(x, -1 - axis, *indexing.span_of(start, end, 1, x.shape[-1 - axis]))


@espresso_layer(
    "general_slice", reads=("begin_", "end_", "stride_", "squeeze_mask_", "static_sizes_")
)
def general_slice(layer: EspressoLayer, build: Builder, x: Value) -> Value:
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
    return indexing.index(build, x, key)


def _axes(layer: EspressoLayer) -> list[int]:
    return [layer.config[f"axes_{i}"] for i in range(layer.config.get("size_of_axes", 0))]


@espresso_layer("squeeze", reads=("axes_", "size_of_axes", "nd_axis"))
def squeeze(layer: EspressoLayer, build: Builder, x: Value, *, squeeze_all: bool = False) -> Value:
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    return build.squeeze(x, ones if squeeze_all else _axes(layer))


@espresso_layer("expand_dims", reads=("axes_", "size_of_axes", "nd_axis"))
def expand_dims(layer: EspressoLayer, build: Builder, x: Value) -> Value:
    return build.unsqueeze(x, _axes(layer))


@espresso_layer("general_padding", reads=("pad_t", "pad_b", "pad_l", "pad_r"))
def general_padding(
    layer: EspressoLayer,
    build: Builder,
    x: Value,
    *,
    pad_pad_mode: int = 0,
    pad_fill_mode: int = 0,
    pad_value: float = 0.0,
) -> Value:
    mode = known({0: "constant", 1: "reflect", 2: "edge"}, "pad_pad_mode", pad_pad_mode)
    fills = {0: mode} if mode == "edge" else {0: mode, 2: "reflect"}
    mode = known(fills, "pad_fill_mode", pad_fill_mode)
    x = _to_rank(build, x, 2)
    pads = (*[(0, 0)] * (x.rank - 2), *given_pads(layer))
    return build.Pad(x, pads=pads, mode=mode, value=float(pad_value))


@espresso_layer("tensor_zero_pad", reads=("pads_",))
def tensor_zero_pad(layer: EspressoLayer, build: Builder, x: Value, *, value: float = 0.0) -> Value:
    amounts = [layer.config.get(f"pads_{i}", 0) for i in range(2 * x.rank)]
    return build.Pad(x, pads=tuple(zip(amounts[::2], amounts[1::2])), value=float(value))


@espresso_layer("crop")
def crop(
    layer: EspressoLayer,
    build: Builder,
    x: Value,
    *,
    t: int,
    b: int,
    l: int,  # noqa: E741
    r: int,
) -> Value:
    if min(t, b, l, r) < 0:
        raise ModelError("it crops a negative number of cells")
    return build.slice(build.slice(x, -2, t, x.shape[-2] - b), -1, l, x.shape[-1] - r)


@espresso_layer("tile", reads=("dst_",))
def tile(layer: EspressoLayer, build: Builder, x: Value) -> Value:
    repeats = tuple(layer.config.get(f"dst_{axis}", 1) for axis in AXES)
    rank = max([x.rank, *[5 - axis for axis, count in enumerate(repeats) if count != 1]])
    return indexing.tile(build, _to_rank(build, x, rank), repeats[5 - rank :])


@espresso_layer("space_to_depth")
def space_to_depth(
    layer: EspressoLayer,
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
