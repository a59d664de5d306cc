"""Ops that copy elements without changing them."""

from __future__ import annotations

from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from nnconv.ir import Shape, Size, Trait, Type, Value
from nnconv.ir.types import broadcast, differ, same_size
from nnconv.ops.define import op, require
from nnconv.sizes import ceil_divide, is_fixed, is_static, lower_bound, product
from nnconv.tensor import Tensor, concatenate

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from nnconv.ops.builder import Builder

Pads = tuple[tuple[int, int], ...]
Span = tuple[Size, Size, int]
"""(start, stop, step), as for `range`: every index in it exists."""


def replaced(items: tuple[Any, ...], axis: int, item: Any) -> tuple[Any, ...]:
    return (*items[:axis], item, *items[axis + 1 :])


def span_length(span: Span) -> Size:
    start, stop, step = span
    return ceil_divide(stop - start if step > 0 else start - stop, abs(step))


def _check_sizes(sizes: Shape) -> None:
    for size in sizes:
        if is_fixed(size) and not 0 <= size < 2**63:
            require(False, f"it asks for a size of {size}")


@op(Trait.ELEMENTWISE, Trait.MOVES_DATA, view=lambda x: x)
def Identity(x: Value) -> Type:
    """x itself: a source layer that does nothing at inference, such as dropout."""
    return x.type


@op()
def Fanout(x: Value, *, count: int) -> list[Type]:
    """x as `count` results, one for each user, for runtimes that free a value on its first use.

    `split` adds these, and they are taken out again before any later pass.
    """
    return [x.type] * count


@op(Trait.MOVES_DATA, view=lambda x, shape: x.reshape(*shape))
def Reshape(x: Value, *, shape: Shape) -> Type:
    """The elements of x, in row-major order, in another `shape`. No size is -1."""
    if differ(product(shape), product(x.shape)):
        require(False, f"it cannot reshape {list(x.shape)} to {list(shape)}")
    return Type(x.dtype, shape)


@op(Trait.MOVES_DATA, view=lambda x, perm: x.transpose(*perm))
def Transpose(x: Value, *, perm: tuple[int, ...]) -> Type:
    """x with its axes reordered: axis i of the result is axis `perm[i]` of x."""
    shape = x.shape
    if sorted(perm) != list(range(len(shape))):
        require(False, f"{list(perm)} is not an order of {len(shape)} axes")
    return Type(x.dtype, tuple([shape[axis] for axis in perm]))


@op(
    Trait.ANY_LAYOUT,
    Trait.MOVES_DATA,
    axis_attrs=("axis",),
    view=lambda *parts, axis: concatenate(parts, axis),
)
def Concat(*parts: Value, axis: int) -> Type:
    """The parts side by side along `axis`. Their other sizes and element types are equal."""
    first = parts[0]
    shape = replaced(first.shape, axis, 0)
    for part in parts[1:]:
        require(part.rank == first.rank, "its operands differ in rank")
        require(part.dtype == first.dtype, "its operands differ in element type")
        if (other := replaced(part.shape, axis, 0)) != shape:
            shape = tuple(
                same_size(a, b, "the sizes of its operands") for a, b in zip(shape, other)
            )
    return Type(first.dtype, replaced(shape, axis, sum(part.shape[axis] for part in parts)))


def _split_by_slices(build: Builder, x: Value, axis: int, sizes: Shape) -> list[Value]:
    return [build.slice(x, axis, *ends) for ends in pairwise([0, *accumulate(sizes)])]


@op(Trait.ANY_LAYOUT, Trait.MOVES_DATA, axis_attrs=("axis",), expand=_split_by_slices)
def Split(x: Value, *, axis: int, sizes: Shape) -> list[Type]:
    """x cut along `axis` into one result for each of `sizes`, which add up to its size there."""
    _check_sizes(sizes)
    same_size(sum(sizes), x.shape[axis], "the sizes of its parts and its input")
    return [Type(x.dtype, replaced(x.shape, axis, size)) for size in sizes]


def _slice_view(x: Tensor, spans: tuple[tuple[int, int, int], ...]) -> Tensor:
    for axis, span in enumerate(spans):
        x = x.slice(axis, range(*span))
    return x


@op(Trait.ANY_LAYOUT, Trait.MOVES_DATA, per_axis_attrs=("spans",), view=_slice_view)
def Slice(x: Value, *, spans: tuple[Span, ...]) -> Type:
    """Part of x. `spans` has a (start, stop, step) for every axis, as for Python's `range`.

    Every index must exist, so (size - 1, -1, -1) reverses an axis.
    """
    require(len(spans) == x.rank, "it needs one span for each axis")
    shape = tuple(map(span_length, spans))
    require(not is_static(shape) or min(shape, default=0) >= 0, "it cuts off more than there is")
    for size, (start, _, step), count in zip(x.shape, spans, shape):
        if is_static(ends := (size, start, start + (count - 1) * step)) and count != 0:
            require(0 <= min(ends[1:]) <= max(ends[1:]) < ends[0], "it reads past its input's end")
    return Type(x.dtype, shape)


def _pad(x: NDArray[Any], pads: Pads, mode: Any, value: float) -> NDArray[Any]:
    return np.pad(x, pads, constant_values=value) if mode == "constant" else np.pad(x, pads, mode)


@op(Trait.ANY_LAYOUT, per_axis_attrs=("pads",), fold=_pad)
def Pad(
    x: Value,
    *,
    pads: tuple[tuple[Size, Size], ...],
    mode: Literal["constant", "edge", "reflect", "symmetric", "wrap"] = "constant",
    value: float = 0.0,
) -> Type:
    """Adds cells to x, as NumPy's `pad` does in that `mode`.

    `pads` has a (before, after) pair for every axis, and none is negative. `value` fills the cells
    if the mode is constant.
    """
    require(len(pads) == x.rank, "it needs one pair of pads for each axis")
    require(all(lower_bound(pad) >= 0 for pair in pads for pad in pair), "a pad is negative")
    return Type(x.dtype, tuple([size + sum(pair) for size, pair in zip(x.shape, pads)]))


@op(Trait.ANY_LAYOUT, Trait.MOVES_DATA, per_axis_attrs=("shape",), fold=np.broadcast_to)
def Expand(x: Value, *, shape: Shape) -> Type:
    """Repeats the axes of x that have size 1, to give `shape`, which has the same rank."""
    require(len(shape) == x.rank, "it needs one size for each axis")
    _check_sizes(shape)
    broadcast([x.shape, shape])
    return Type(x.dtype, shape)


@op(
    Trait.ANY_LAYOUT,
    Trait.MOVES_DATA,
    per_axis_attrs=("repeats",),
    fold=lambda x, repeats: np.tile(x, repeats),
)
def Tile(x: Value, *, repeats: Shape) -> Type:
    """x laid end to end, `repeats[i]` times along axis i."""
    require(len(repeats) == x.rank, "it needs one count for each axis")
    _check_sizes(repeats)
    return Type(x.dtype, tuple([size * count for size, count in zip(x.shape, repeats)]))


def _take(x: NDArray[Any], indices: NDArray[Any], axis: int) -> NDArray[Any]:
    is_inside = (-x.shape[axis] <= indices) & (indices < x.shape[axis])
    require(bool(is_inside.all()), "one of its indices is out of range")
    return np.take(x, indices, axis)


@op(fold=_take)
def Gather(x: Value, indices: Value, *, axis: int = 0) -> Type:
    """The slices of x at the integer indices along `axis`, as NumPy's `take`.

    In the result, the axes of indices stand in the place of that axis.
    """
    require(0 <= axis < x.rank, f"its axis {axis} does not exist")
    require(indices.dtype.kind in "iu", "its indices are not integers")
    return Type(x.dtype, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def _depth_to_space(build: Builder, x: Value, block: int, blocks_first: bool) -> Value:
    batch, depth, height, width = x.shape
    channels = depth // block**2
    split = (block, block, channels) if blocks_first else (channels, block, block)
    x = build.reshape(x, (batch, *split, height, width))
    x = build.transpose(x, (0, 3, 4, 1, 5, 2) if blocks_first else (0, 1, 4, 2, 5, 3))
    return build.reshape(x, (batch, channels, height * block, width * block))


@op(Trait.IMAGE, Trait.MOVES_DATA, expand=_depth_to_space)
def DepthToSpace(x: Value, *, block: int, blocks_first: bool = True) -> Type:
    """Moves channels into squares of side `block`: a pixel shuffle.

    x is (batch, channels * block * block, height, width), and the result (batch, channels, height *
    block, width * block). With `blocks_first`, the channels of x count (row, column, channel), as
    in TensorFlow and ONNX's DCR; otherwise (channel, row, column), as in PyTorch.
    """
    batch, depth, height, width = x.shape
    require(
        block > 0 and not differ(depth % block**2, 0), "its block size does not divide the channels"
    )
    return Type(x.dtype, (batch, depth // block**2, height * block, width * block))


def _space_to_depth(build: Builder, x: Value, block: int, blocks_first: bool) -> Value:
    batch, channels, height, width = x.shape
    x = build.reshape(x, (batch, channels, height // block, block, width // block, block))
    x = build.transpose(x, (0, 3, 5, 1, 2, 4) if blocks_first else (0, 1, 3, 5, 2, 4))
    return build.reshape(x, (batch, channels * block**2, height // block, width // block))


@op(Trait.IMAGE, Trait.MOVES_DATA, expand=_space_to_depth)
def SpaceToDepth(x: Value, *, block: int, blocks_first: bool = True) -> Type:
    """Moves squares of side `block` into channels: the inverse of DepthToSpace.

    x is (batch, channels, height * block, width * block), and the result (batch, channels * block *
    block, height, width). `blocks_first` is as for DepthToSpace.
    """
    batch, channels, height, width = x.shape
    fits = block > 0 and not differ(height % block, 0) and not differ(width % block, 0)
    require(fits, "its block size does not divide the image")
    return Type(x.dtype, (batch, channels * block**2, height // block, width // block))
