"""Ops that read or write elements at given places."""

from __future__ import annotations

import numpy as np

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.onnx.lift.context import known_array, known_ints, known_sizes
from nnconv.formats.onnx.lift.registry import OnnxNode, onnx_op
from nnconv.ir import INT64, Value
from nnconv.ops import Builder, Steps
from nnconv.ops.define import require
from nnconv.ops.library import indexing, scatter, windows
from nnconv.sizes import fixed, is_fixed, static

_KINDS = {"none": None, "add": "sum", "mul": "prod", "max": "max", "min": "min"}


def _kind(reduction: str) -> str | None:
    if reduction not in _KINDS:
        raise UnsupportedError(f"its reduction {reduction!r} is not supported")
    return _KINDS[reduction]


@onnx_op("GatherElements", decomposes=True)
def gather_elements(
    node: OnnxNode, build: Builder, x: Value, indices: Value, *, axis: int = 0
) -> Value:
    return scatter.take_along_axis(build, x, indices, ops.normal_axis(axis, x.rank))


@onnx_op("GatherND", decomposes=True)
def gather_nd(
    node: OnnxNode, build: Builder, x: Value, indices: Value, *, batch_dims: int = 0
) -> Value:
    return scatter.gather_nd(build, x, indices, batch_dims)


@onnx_op("ScatterElements", "Scatter", decomposes=True)
def scatter_elements(
    node: OnnxNode,
    build: Builder,
    x: Value,
    indices: Value,
    updates: Value,
    *,
    axis: int = 0,
    reduction: str = "none",
) -> Value:
    axis = ops.normal_axis(axis, x.rank)
    return scatter.put_along_axis(build, x, indices, updates, axis, _kind(reduction))


@onnx_op("ScatterND", decomposes=True)
def scatter_nd(
    node: OnnxNode,
    build: Builder,
    x: Value,
    indices: Value,
    updates: Value,
    *,
    reduction: str = "none",
) -> Value:
    return scatter.scatter_nd(build, x, indices, updates, _kind(reduction))


@onnx_op("TensorScatter", decomposes=True)
def tensor_scatter(
    node: OnnxNode,
    build: Builder,
    cache: Value,
    update: Value,
    starts: Value | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Value:
    x, update = (build.move_axis(value, axis, 1) for value in (cache, update))
    batch, count = static(update.shape[:2], "the shape of its update")
    places = np.arange(count) + (0 if starts is None else known_array(starts, "places")[:, None])
    if {"linear": False, "circular": True}[mode]:
        places %= fixed(x.shape[1], "the length of its cache")
    indices = build.constant(np.stack(np.broadcast_arrays(np.arange(batch)[:, None], places), -1))
    return build.move_axis(scatter.scatter_nd(build, x, indices, update, None), 1, axis)


@onnx_op("Compress", decomposes=True)
def compress(
    node: OnnxNode, build: Builder, x: Value, condition: Value, *, axis: int | None = None
) -> Value:
    places = build.constant(np.flatnonzero(known_array(condition, "condition")))
    return indexing.take(build, build.reshape(x, [-1]) if axis is None else x, places, axis or 0)


@onnx_op("OneHot", decomposes=True)
def one_hot(
    node: OnnxNode, build: Builder, indices: Value, depth: Value, values: Value, *, axis: int = -1
) -> Value:
    (count,) = known_sizes(build.cast(depth, INT64), "depth")
    require(not is_fixed(count) or count > 0, "its depth is not positive")
    if node.opset >= 11:
        indices = scatter.from_start(build, indices, count)
    is_hot = indexing.one_hot(build, indices, count, axis)
    if values.const is not None and values.const.numpy().tolist() == [0, 1]:
        return build.cast(is_hot, values.dtype)
    return build.Where(is_hot, *[indexing.index(build, values, [i]) for i in (1, 0)])


@onnx_op("ReverseSequence", decomposes=True)
def reverse_sequence(
    node: OnnxNode,
    build: Builder,
    x: Value,
    lengths: Value,
    *,
    batch_axis: int = 1,
    time_axis: int = 0,
) -> Value:
    require({batch_axis, time_axis} == {0, 1}, "its axes are not the first two")
    steps = build.unsqueeze(build.arange(x.shape[time_axis]), [batch_axis])
    ends = build.unsqueeze(lengths, [time_axis])
    sources = build.Where(build.Less(steps, ends), build.Sub(build.Sub(ends, 1), steps), steps)
    samples = build.unsqueeze(build.arange(x.shape[batch_axis]), [time_axis])
    pair = [sources, build.broadcast_to(samples, sources.shape)]
    return scatter.gather_nd(build, x, indexing.stack(build, pair[::-1] if time_axis else pair, -1))


@onnx_op("Trilu", "com.microsoft.Trilu", decomposes=True)
def triangle(
    node: OnnxNode, build: Builder, x: Value, k: Value | None = None, *, upper: int = 1
) -> Value:
    offsets = indexing.diagonal_offsets(build, *x.shape[-2:])
    compare = build.GreaterOrEqual if upper else build.LessOrEqual
    is_kept = compare(offsets, 0 if k is None else build.reshape(k, ()))
    return build.Where(is_kept, x, build.constant(0, x.dtype))


@onnx_op("Col2Im", decomposes=True)
def columns_to_image(
    node: OnnxNode,
    build: Builder,
    x: Value,
    image: Value,
    block: Value,
    *,
    dilations: Steps = (),
    pads: Steps = (),
    strides: Steps = (),
) -> Value:
    space, kernel = known_sizes(image, "image shape"), known_ints(block, "block shape")
    rank = len(kernel)
    pairs = tuple(zip(pads[:rank], pads[rank:], strict=True)) or ((0, 0),) * rank
    strides, dilations = strides or (1,) * rank, dilations or (1,) * rank
    return windows.columns_to_image(build, x, space, tuple(kernel), strides, dilations, pairs)
