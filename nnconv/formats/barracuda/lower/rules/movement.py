"""Layers that copy elements."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from nnconv import ops
from nnconv.formats.backend.decompositions import pad_by_gather, stepped_slice
from nnconv.formats.backend.frames import framed, place
from nnconv.formats.barracuda.file.codes import PAD_LAYERS
from nnconv.formats.barracuda.lower.net import LARGEST, BarracudaNet, decomposes, frame_of, lowers
from nnconv.ir import Node, Shape, Size, Value
from nnconv.ops import Pads, Span
from nnconv.rewrite import Replacement
from nnconv.sizes import evaluate, fixed, is_fixed, leaves, minimum, product, static

_PAST_THE_END = 2**30


@lowers(ops.Transpose)
def transpose(net: BarracudaNet, node: Node, x: Value, perm: tuple[int, ...]) -> Value:
    sized = [axis for axis in perm if x.shape[axis] != 1]
    if sized == sorted(sized):
        return net.tensor(x)
    # Neighbours that stay neighbours may share an axis.
    order = sorted(sized)
    shifts = [sized.index(a) - order.index(a) if a in order else 0 for a in range(x.rank)]
    tensor, frame = net.fitted(x, kinds=shifts)
    filled = [at for at, group in enumerate(frame) if group]
    moved = iter(sorted(filled, key=lambda at: perm.index(frame[at][0])))
    pool = tuple(next(moved) if at in filled else at for at in range(4))
    return net.transpose(tensor, pool)


@lowers(ops.Concat)
def concat(net: BarracudaNet, node: Node, *parts: Value, axis: int) -> Value:
    frame = net.frame(node.output, alone=[axis])
    tensors = [
        net.tensor(part, framed(part.shape, frame)) for part in parts if part.shape[axis] != 0
    ]
    return net.layer(
        "Concat", tensors, framed(node.output.shape, frame), axis=place(axis, frame) - 4
    )


decomposes(ops.Slice)(stepped_slice)  # StridedSlice rounds its size to nearest


@lowers(ops.Slice)
def strided_slice(net: BarracudaNet, node: Node, x: Value, spans: tuple[Span, ...]) -> Value:
    cut = [axis for axis, span in enumerate(spans) if span != (0, x.shape[axis], 1)]
    tensor, frame = net.fitted(x, alone=cut)
    return sliced(net, tensor, {place(axis, frame): spans[axis][:2] for axis in cut})


def sliced(net: BarracudaNet, tensor: Value, spans: Mapping[int, tuple[Size, Size]]) -> Value:
    """`spans` has the start and the stop of each axis that is cut."""
    shape = tensor.shape
    for axis, (start, stop) in spans.items():
        shape = ops.replaced(shape, axis, stop - start)
    ends = [spans.get(axis, (0, 0)) for axis in range(4)]  # (0, 0) is the whole axis
    starts, stops = (tuple(map(_slice_bound, side, tensor.shape)) for side in zip(*ends))
    return net.layer("StridedSlice", [tensor], shape, pad=starts, pool=stops, stride=(1,) * 4)


def _slice_bound(bound: Size, size: Size) -> int:
    """The runtime clamps a bound to its axis, and counts a negative one from the end."""
    if is_fixed(bound):
        return bound
    if is_fixed(from_end := bound - size):
        return from_end or _PAST_THE_END
    limit = evaluate(bound, {atom.name: 2**64 for atom in leaves(bound)})
    if is_fixed(limit) and bound == minimum(limit, size):
        return min(limit, _PAST_THE_END)
    return fixed(bound, "the ends of a slice")


@decomposes(ops.Pad)
def copied_margins(node: Node, build: ops.Builder) -> Replacement:
    """There is no wrapping, and a mirror image reaches only as far as the tensor is long."""
    (y,), mode, pads = node.inputs, node.attrs["mode"], node.attrs["pads"]
    is_long = any(
        is_fixed(size) and is_fixed(amount) and amount >= size
        for size, pair in zip(y.shape, pads)
        for amount in pair
    )
    if mode in ("constant", "edge") or (mode != "wrap" and not is_long):
        return None
    BarracudaNet.check_shape(y.shape)
    for axis, pair in enumerate(pads):
        if any(pair):
            y = pad_by_gather(build, y, axis, pair, mode)
    return build.Identity(y)


@lowers(ops.Pad)
def pad(net: BarracudaNet, node: Node, x: Value, pads: Pads, mode: str, value: float) -> Value:
    """Only H and W can be padded on every worker, so other axes are brought there."""
    pairs = [static(pair, "the padding") for pair in pads]
    fill = max(min(float(value), LARGEST), -LARGEST) if mode == "constant" else 0.0

    def padded(tensor: Value, rows: Sequence[int], columns: Sequence[int]) -> Value:
        # Barracuda plans the wrong shape unless the channels' pads are listed too.
        (top, bottom), (left, right) = rows, columns
        batch, height, width, channels = tensor.shape
        shape = (batch, top + height + bottom, left + width + right, channels)
        amounts = (left, top, 0, right, bottom, 0)
        return net.layer(PAD_LAYERS[mode], [tensor], shape, pad=amounts, beta=fill)

    if x.rank == 4 and not any(pairs[0] + pairs[3]):
        return padded(net.tensor(x, x.shape), *pairs[1:3])
    tensor, shape = net.tensor(x), x.shape
    for axis, pair in enumerate(pairs):
        if any(pair):
            frame = frame_of(shape, alone=[axis])
            at = place(axis, frame)
            swap = ops.replaced(ops.replaced((0, 1, 2, 3), at, 2), 2, at)
            tensor = net.transpose(net.reshape(tensor, framed(shape, frame)), swap)
            tensor = net.transpose(padded(tensor, (0, 0), pair), swap)
            shape = ops.replaced(shape, axis, shape[axis] + sum(pair))
    return tensor


@decomposes(ops.Expand)
def free_expand(node: Node, build: ops.Builder) -> Replacement:
    """Adding zeros of the right shape repeats a tensor along free axes."""
    (x,), shape = node.inputs, node.output.shape
    for axis, (old, new) in enumerate(zip(x.shape, shape)):
        if old != new and not is_fixed(new):
            holder = next((value for value in build.graph.inputs if new in value.shape), None)
            if holder is None:
                fixed(new, "the number of repeats")
            assert holder is not None
            others = [a for a in range(holder.rank) if a != holder.shape.index(new)]
            zeros = build.Clip(
                build.reduce("max", build.cast(holder, x.dtype), others), low=0.0, high=0.0
            )
            y = build.Add(x, build.reshape(zeros, ops.replaced((1,) * x.rank, axis, new)))
            return build.broadcast_to(y, shape)
    return None


@lowers(ops.Expand, ops.Tile)
def tile(net: BarracudaNet, node: Node, x: Value, **attrs: Shape) -> Value:
    shape = node.output.shape
    repeats = [fixed(new // old, "the number of repeats") for old, new in zip(x.shape, shape)]
    tensor, frame = net.fitted(x, alone=[axis for axis, n in enumerate(repeats) if n != 1])
    counts = framed(tuple(repeats), frame)
    return net.layer("Tile", [tensor], framed(shape, frame), pool=counts)


@lowers(ops.Gather)
def gather(net: BarracudaNet, node: Node, x: Value, indices: Value, axis: int) -> Value:
    tensor, frame = net.fitted(x, alone=[axis])
    at = place(axis, frame)
    shape = ops.replaced(tensor.shape, at, product(indices.shape))
    return net.layer(
        "Gather", [tensor, _positions(net, indices, x.shape[axis])], shape, axis=at - 4
    )


def _positions(net: BarracudaNet, indices: Value, size: Size) -> Value:
    """Gather does not count from the end, and release 1.0 wants its indices in one row."""
    about = "the length of an axis with indices that may be negative"
    if indices.const is not None:
        known = indices.const.numpy().astype(np.int64)
        return net.whole_numbers(known % fixed(size, about) if (known < 0).any() else known)
    row = net.tensor(indices, (1, 1, 1, product(indices.shape)))
    is_negative = net.layer("Less", [row, net.whole_numbers(0)])
    offsets = net.layer("Mul", [is_negative, net.whole_numbers(fixed(size, about))])
    return net.layer("Add", [row, offsets])
