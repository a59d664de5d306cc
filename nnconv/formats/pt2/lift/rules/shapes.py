"""Ops that reshape, reorder, cut, join, repeat and pad."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from nnconv.errors import UnsupportedError
from nnconv.formats.pt2.lift.operands import Axes, Scalar, axes_of, number
from nnconv.formats.pt2.lift.registry import TorchNode, aten
from nnconv.ir import Shape, Size, Value
from nnconv.ir.types import broadcast, same_size, with_rank
from nnconv.limits import MAX_PARTS
from nnconv.ops import Builder, normal_axis, replaced
from nnconv.ops.define import require
from nnconv.ops.library import indexing, scatter
from nnconv.sizes import Expr, at_most, ceil_divide, fixed, product

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@aten("view view_copy _unsafe_view reshape")
def reshape(
    node: TorchNode, build: Builder, x: Value, *, size: Shape = (), shape: Shape = ()
) -> Value:
    sizes = size or shape
    require(not any(at_most(own, -2) for own in sizes), f"{list(sizes)} is not a shape")
    return build.reshape(x, sizes)


@aten("view_as reshape_as")
def reshape_as(node: TorchNode, build: Builder, x: Value, *, other: Value) -> Value:
    return build.reshape(x, other.shape)


@aten("flatten ravel")
def flatten(
    node: TorchNode, build: Builder, x: Value, *, start_dim: int = 0, end_dim: int = -1
) -> Value:
    shape = x.shape or (1,)
    start, end = normal_axis(start_dim, len(shape)), normal_axis(end_dim, len(shape)) + 1
    return build.reshape(x, (*shape[:start], product(shape[start:end]), *shape[end:]))


@aten("unflatten")
def unflatten(node: TorchNode, build: Builder, x: Value, *, dim: int, sizes: Shape) -> Value:
    axis = normal_axis(dim, x.rank)
    return build.reshape(x, (*x.shape[:axis], *sizes, *x.shape[axis + 1 :]))


@aten("squeeze squeeze_copy")
def squeeze(node: TorchNode, build: Builder, x: Value, *, dim: Axes = None) -> Value:
    """A free size stays even where it turns out to be 1, since later ops count on its axis."""
    axes = [] if dim == () else axes_of(x, dim)
    return build.squeeze(x, [axis for axis in axes if node.exported_shape[axis] == 1])


@aten("unsqueeze unsqueeze_copy")
def unsqueeze(node: TorchNode, build: Builder, x: Value, *, dim: int) -> Value:
    return build.unsqueeze(x, [dim])


@aten("permute permute_copy")
def permute(node: TorchNode, build: Builder, x: Value, *, dims: Sequence[int]) -> Value:
    return build.transpose(x, [normal_axis(axis, x.rank) for axis in dims])


@aten("transpose transpose_copy swapdims mT")
def transpose(
    node: TorchNode, build: Builder, x: Value, *, dim0: int = -2, dim1: int = -1
) -> Value:
    perm = list(range(x.rank))
    perm[dim0], perm[dim1] = perm[dim1], perm[dim0]
    return build.transpose(x, perm)


@aten("swapaxes")
def swap_axes(node: TorchNode, build: Builder, x: Value, *, axis0: int, axis1: int) -> Value:
    return transpose(node, build, x, dim0=axis0, dim1=axis1)


@aten("t t_copy numpy_T")
def reverse_axes(node: TorchNode, build: Builder, x: Value) -> Value:
    return build.transpose(x, reversed(range(x.rank)))


@aten("movedim moveaxis")
def move_axes(
    node: TorchNode, build: Builder, x: Value, *, source: Axes, destination: Axes
) -> Value:
    moved = dict(zip(axes_of(x, destination), axes_of(x, source), strict=True))
    others = [axis for axis in range(x.rank) if axis not in moved.values()]
    return build.transpose(x, [moved[a] if a in moved else others.pop(0) for a in range(x.rank)])


@aten("expand expand_copy broadcast_to", ignores=("implicit",))
def expand(node: TorchNode, build: Builder, x: Value, *, size: Shape) -> Value:
    pairs = zip(size, with_rank(x.shape, len(size)), strict=True)
    return build.broadcast_to(x, [own if new == -1 else new for new, own in pairs])


@aten("expand_as")
def expand_as(node: TorchNode, build: Builder, x: Value, *, other: Value) -> Value:
    return build.broadcast_to(x, other.shape)


@aten("broadcast_tensors")
def broadcast_all(node: TorchNode, build: Builder, *, tensors: list[Value]) -> list[Value]:
    shape = broadcast([x.shape for x in tensors])
    return [build.broadcast_to(x, shape) for x in tensors]


@aten("meshgrid", choices={"indexing": ("ij", "xy")})
def meshgrid(
    node: TorchNode, build: Builder, *, tensors: list[Value], indexing: str = "ij"
) -> list[Value]:
    axes = list(range(len(tensors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    lines = [build.reshape(x, replaced((1,) * len(axes), a, -1)) for x, a in zip(tensors, axes)]
    return broadcast_all(node, build, tensors=lines)


@aten("slice slice_copy")
def slice_(
    node: TorchNode,
    build: Builder,
    x: Value,
    *,
    dim: int = 0,
    start: Size | None = None,
    end: Size | None = None,
    step: Size = 1,
) -> Value:
    return indexing.index(
        build, x, [*[slice(None)] * normal_axis(dim, x.rank), slice(start, end, step)]
    )


@aten("narrow narrow_copy")
def narrow(
    node: TorchNode, build: Builder, x: Value, *, dim: int, start: Size, length: Size
) -> Value:
    start = start + x.shape[dim] if at_most(start, -1) else start
    return build.slice(x, dim, start, start + length)


@aten("select select_copy")
def select(node: TorchNode, build: Builder, x: Value, *, dim: int, index: Size) -> Value:
    return indexing.index(build, x, [*[slice(None)] * normal_axis(dim, x.rank), index])


@aten("slice_scatter")
def slice_scatter(
    node: TorchNode,
    build: Builder,
    x: Value,
    *,
    src: Value,
    dim: int = 0,
    start: Size | None = None,
    end: Size | None = None,
    step: int = 1,
) -> Value:
    require(step > 0, "its step is not positive")
    span = indexing.span_of(start, end, step, x.shape[dim])
    spans = replaced(tuple([(0, size, 1) for size in x.shape]), normal_axis(dim, x.rank), span)
    return scatter.assign(build, x, spans, build.cast(src, x.dtype), None)


@aten("select_scatter")
def select_scatter(
    node: TorchNode, build: Builder, x: Value, *, src: Value, dim: int, index: Size
) -> Value:
    start = index + x.shape[dim] if at_most(index, -1) else index
    src = build.unsqueeze(src, [dim])
    return slice_scatter(node, build, x, src=src, dim=dim, start=start, end=start + 1)


def _split(build: Builder, x: Value, axis: int, sizes: Sequence[Size]) -> list[Value]:
    """An empty part stands alone, so that the others convert if nothing needs it."""
    require(len(sizes) <= MAX_PARTS, f"it cannot split into {len(sizes)} parts")
    same_size(sum(sizes), x.shape[axis], "the sizes of its parts and its input")
    parts = iter(build.split(x, axis, [size for size in sizes if size != 0] or [0]))
    return [build.slice(x, axis, 0, 0) if size == 0 else next(parts) for size in sizes]


@aten(
    "split split_copy unsafe_split split_with_sizes split_with_sizes_copy unsafe_split_with_sizes"
)
def split(
    node: TorchNode,
    build: Builder,
    x: Value,
    *,
    split_size: Size | Shape = (),
    split_sizes: Shape = (),
    dim: int = 0,
) -> list[Value]:
    if not isinstance(split_size, int | Expr):
        return _split(build, x, dim, split_size or split_sizes)
    full = [split_size] * (len(node.types) - 1)
    last = x.shape[dim] - sum(full)
    require(not at_most(split_size + 1, last), "its input has more parts than when it was exported")
    return _split(build, x, dim, [*full, last])


@aten("chunk unsafe_chunk")
def chunk(node: TorchNode, build: Builder, x: Value, *, chunks: int, dim: int = 0) -> list[Value]:
    return split(node, build, x, split_size=ceil_divide(x.shape[dim], chunks), dim=dim)


@aten("tensor_split")
def tensor_split(
    node: TorchNode,
    build: Builder,
    x: Value,
    *,
    sections: int | None = None,
    indices: Shape = (),
    dim: int = 0,
) -> list[Value]:
    if sections is not None:
        fixed(x.shape[dim] % sections, "what its parts leave over")
        return indexing.split_evenly(build, x, sections, dim)
    ends = pairwise([None, *indices, None])
    return [slice_(node, build, x, dim=dim, start=start, end=end) for start, end in ends]


@aten("unbind unbind_copy")
def unbind(node: TorchNode, build: Builder, x: Value, *, dim: int = 0) -> list[Value]:
    return indexing.unstack(build, x, dim)


@aten("cat concat concatenate")
def concat(node: TorchNode, build: Builder, *, tensors: list[Value], dim: int = 0) -> Value:
    """An empty vector may be joined to a tensor of any rank."""
    filled = [x for x in tensors if x.shape != (0,) and x.shape[dim] != 0] or tensors[-1:]
    return build.concat([build.cast(x, node.dtype) for x in filled], dim)


@aten("hstack vstack")
def concat_rows_or_columns(node: TorchNode, build: Builder, *, tensors: list[Value]) -> Value:
    parts = [build.unsqueeze(x, range((1 if node.op == "hstack" else 2) - x.rank)) for x in tensors]
    return concat(
        node, build, tensors=parts, dim=1 if node.op == "hstack" and parts[0].rank > 1 else 0
    )


@aten("stack")
def stack(node: TorchNode, build: Builder, *, tensors: list[Value], dim: int = 0) -> Value:
    return indexing.stack(build, [build.cast(x, node.dtype) for x in tensors], dim)


@aten("repeat tile")
def tile(
    node: TorchNode, build: Builder, x: Value, *, repeats: Shape = (), dims: Shape = ()
) -> Value:
    return indexing.tile(build, x, repeats or dims)


@aten("repeat_interleave", ignores=("output_size",))
def repeat_each(
    node: TorchNode,
    build: Builder,
    x: Value | None = None,
    *,
    repeats: Size | Value,
    dim: int | None = None,
) -> Value:
    if x is None or isinstance(repeats, Value):
        raise UnsupportedError("its repeats are a tensor; only one number is supported")
    return indexing.repeat(build, build.reshape(x, [-1]) if dim is None else x, repeats, dim or 0)


@aten("flip")
def flip(node: TorchNode, build: Builder, x: Value, *, dims: Sequence[int]) -> Value:
    return indexing.flip(build, x, dims)


@aten("roll")
def roll(
    node: TorchNode, build: Builder, x: Value, *, shifts: Shape, dims: Sequence[int] = ()
) -> Value:
    y = x if dims else build.reshape(x, [-1])
    for shift, axis in zip(shifts, dims or [0], strict=True):
        y = indexing.roll(build, y, fixed(shift, "its shift"), axis)
    return build.reshape(y, x.shape)


@aten("pixel_shuffle pixel_unshuffle")
def pixel_shuffle(
    node: TorchNode, build: Builder, x: Value, *, upscale_factor: int = 0, downscale_factor: int = 0
) -> Value:
    shuffle = build.DepthToSpace if node.op == "pixel_shuffle" else build.SpaceToDepth
    images = build.reshape(x, (product(x.shape[:-3]), *x.shape[-3:]))
    y = shuffle(images, block=upscale_factor or downscale_factor, blocks_first=False)
    return build.reshape(y, (*x.shape[:-3], *y.shape[1:]))


@aten("channel_shuffle native_channel_shuffle")
def channel_shuffle(node: TorchNode, build: Builder, x: Value, *, groups: int) -> Value:
    grouped = build.reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    return build.reshape(build.move_axis(grouped, 1, 2), x.shape)


@aten("pad constant_pad_nd", choices={"mode": tuple(_PAD_MODES)})
def pad(
    node: TorchNode,
    build: Builder,
    x: Value,
    *,
    pad: Shape,
    mode: str = "constant",
    value: Scalar | None = None,
) -> Value:
    """The amounts start with the last axis."""
    require(len(pad) <= 2 * x.rank, f"it has {len(pad)} pads for {x.rank} axes")
    pairs = dict(zip(reversed(range(x.rank)), zip(pad[::2], pad[1::2], strict=True)))
    if mode != "constant" and any(at_most(amount, -1) for amount in pad):
        raise UnsupportedError(f"it crops in the mode {mode!r}")
    return indexing.pad_or_crop(build, x, pairs, _PAD_MODES[mode], number(value or 0, "its value"))


@aten(" ".join(f"{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in "123"))
def pad_from_inside(node: TorchNode, build: Builder, x: Value, *, padding: Shape) -> Value:
    return pad(node, build, x, pad=padding, mode="reflect" if "reflect" in node.op else "replicate")
