"""Ops that read, make or change shapes."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil

import numpy as np

from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.onnx.lift.context import known_array, known_ints, known_sizes
from nnconv.formats.onnx.lift.registry import OnnxNode, onnx_op
from nnconv.ir import FLOAT32, Size, Value
from nnconv.ir.types import broadcast, differ, same_size
from nnconv.ops import Builder
from nnconv.ops.define import require
from nnconv.ops.library import indexing
from nnconv.sizes import at_most, ceil_divide, depends_on_data, is_fixed, product, static
from nnconv.tensor import Tensor


def _shape_of(build: Builder, x: Value) -> Value:
    if depends_on_data(*x.shape):
        raise UnsupportedError("the shape that it reads depends on the model's data")
    return build.shape_of(x)


@onnx_op("Shape")
def shape(
    node: OnnxNode, build: Builder, x: Value, *, start: int = 0, end: int | None = None
) -> Value:
    first, last, _ = slice(start, end).indices(x.rank)
    return build.slice(_shape_of(build, x), 0, first, max(first, last))


@onnx_op("Size")
def size(node: OnnxNode, build: Builder, x: Value) -> Value:
    return build.reduce("prod", _shape_of(build, x), [0], keep=False)


@onnx_op("ConstantOfShape")
def constant_of_shape(
    node: OnnxNode, build: Builder, sizes: Value, *, value: Tensor | None = None
) -> Value:
    number = np.float32(0) if value is None else value.numpy()
    dtype = FLOAT32 if value is None else node.computed(value.dtype)
    return build.full(known_sizes(sizes, "shape"), number.item(), dtype)


@onnx_op("Range", ignores=("stash_type",))
def range_(node: OnnxNode, build: Builder, start: Value, limit: Value, delta: Value) -> Value:
    step = known_array(delta, "step").item()
    if start.dtype.kind == "f" and start.const is not None and limit.const is not None:
        count = ceil((limit.const.numpy() - start.const.numpy()).item() / step)
        steps = build.Mul(build.arange(max(count, 0), start.dtype), step)
        return build.Add(steps, build.reshape(start, ()))
    if step != int(step):
        raise UnsupportedError("it takes fractional steps up to a limit that is not fixed")
    (first,), (last,) = known_sizes(start, "start"), known_sizes(limit, "limit")
    if not is_fixed(last - first) and not at_most(0, (last - first) * int(step)):
        node.keep_in_onnx()  # at small sizes its ends cross, and its length is 0
    return indexing.arange(build, first, last, int(step), start.dtype)


@onnx_op("EyeLike")
def eye_like(
    node: OnnxNode, build: Builder, x: Value, *, dtype: int | None = None, k: int = 0
) -> Value:
    on_diagonal = build.Equal(indexing.diagonal_offsets(build, *x.shape), k)
    return build.cast(on_diagonal, x.dtype if dtype is None else node.dtype(dtype))


@onnx_op("Reshape")
def reshape(
    node: OnnxNode,
    build: Builder,
    x: Value,
    sizes: Value | None = None,
    *,
    shape: Sequence[int] = (),
    allowzero: int = 0,
) -> Value:
    wanted = shape if sizes is None else known_sizes(sizes, "shape")
    if any(is_fixed(size) and size < -1 for size in wanted):
        raise ModelError(f"{list(wanted)} is not a shape")
    copied = [x.shape[i] if size == 0 and not allowzero else size for i, size in enumerate(wanted)]
    return build.reshape(x, copied)


@onnx_op("Flatten")
def flatten(node: OnnxNode, build: Builder, x: Value, *, axis: int = 1) -> Value:
    if abs(axis) > x.rank:
        raise ModelError(f"axis {axis} does not exist in a tensor of rank {x.rank}")
    return build.reshape(x, (product(x.shape[:axis]), product(x.shape[axis:])))


@onnx_op("Squeeze")
def squeeze(
    node: OnnxNode,
    build: Builder,
    x: Value,
    given: Value | None = None,
    *,
    axes: Sequence[int] = (),
) -> Value:
    axes = axes if given is None else known_ints(given, "axes")
    if any(differ(x.shape[axis], 1) for axis in axes):
        raise ModelError(f"it cannot squeeze axes {list(axes)} of {x.type}")
    if not axes:
        if given is not None or "axes" in node.attributes:
            node.dispute_shape()  # inference takes an empty list for no axis at all
        sizes = static(x.shape, "the shape to squeeze without axes")
        axes = [axis for axis, size in enumerate(sizes) if size == 1]
    return build.squeeze(x, axes)


@onnx_op("Unsqueeze")
def unsqueeze(
    node: OnnxNode,
    build: Builder,
    x: Value,
    given: Value | None = None,
    *,
    axes: Sequence[int] = (),
) -> Value:
    return build.unsqueeze(x, axes if given is None else known_ints(given, "axes"))


@onnx_op("Transpose")
def transpose(node: OnnxNode, build: Builder, x: Value, *, perm: Sequence[int] = ()) -> Value:
    return build.transpose(x, perm or reversed(range(x.rank)))


@onnx_op("Expand")
def expand(node: OnnxNode, build: Builder, x: Value, sizes: Value) -> Value:
    return build.broadcast_to(x, broadcast([x.shape, tuple(known_sizes(sizes, "shape"))]))


@onnx_op("Tile")
def tile(node: OnnxNode, build: Builder, x: Value, repeats: Value) -> Value:
    return build.Tile(x, repeats=tuple(known_sizes(repeats, "repeats")))


@onnx_op("Concat")
def concat(node: OnnxNode, build: Builder, *parts: Value, axis: int = 1) -> Value:
    """PyTorch also joins an empty vector to a tensor of any rank."""
    filled = [part for part in parts if part.shape != (0,) and part.shape[axis] != 0]
    return build.concat(filled or parts[:1], axis)


@onnx_op("Split")
def split(
    node: OnnxNode,
    build: Builder,
    x: Value,
    given: Value | None = None,
    *,
    axis: int = 0,
    split: Sequence[int] = (),
    num_outputs: int | None = None,
) -> Sequence[Value]:
    sizes: Sequence[Size] = split if given is None else known_sizes(given, "sizes")
    count = len(sizes) or num_outputs or len(node.wanted)
    require(count == len(node.wanted), "it does not have one output for each part")
    if not sizes:
        whole = x.shape[axis]
        part = whole // count if num_outputs is None else ceil_divide(whole, count)
        sizes = [*[part] * (count - 1), whole - part * (count - 1)]
    same_size(sum(sizes), x.shape[axis], "the sizes of its parts and its input")
    # An empty part stands alone, so that the others convert if nothing needs it.
    parts = iter(build.split(x, axis, [size for size in sizes if size != 0] or [0]))
    return [build.slice(x, axis, 0, 0) if size == 0 else next(parts) for size in sizes]


@onnx_op("DepthToSpace", "SpaceToDepth")
def blocks(node: OnnxNode, build: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    blocks_first = {"DCR": True, "CRD": False}[mode]
    return getattr(build, node.op_type)(x, block=blocksize, blocks_first=blocks_first)
