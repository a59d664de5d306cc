"""Fits tensors of any rank into a runtime's blobs, which have only so many axes.

A blob holds its tensor's elements in row-major order under some other shape. A frame says which:
it lists, for each axis of the blob, the tensor axes that it covers. Axes of size 1 may be left out.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence

from nnconv.errors import UnsupportedError
from nnconv.ir import Shape
from nnconv.sizes import product

MAX_RANK = 4
"""That of ncnn and Barracuda."""

Frame = list[list[int]]
Kinds = Sequence[Hashable] | None


def framed(shape: Shape, frame: Frame) -> Shape:
    return tuple([product([shape[axis] for axis in group]) for group in frame])


def place(axis: int, frame: Frame) -> int:
    """The blob axis that covers a tensor axis."""
    return next(index for index, group in enumerate(frame) if axis in group)


def broadcast_kinds(operands: Sequence[Shape]) -> list[Hashable]:
    """Axes can merge if the same operands are repeated along them."""
    return [tuple([size == 1 for size in sizes]) for sizes in zip(*operands)]


def fit(
    shape: Shape,
    held: Shape | None = None,
    alone: Collection[int] = (),
    kinds: Kinds = None,
    max_rank: int = MAX_RANK,
) -> Frame:
    """A frame that gives the axes in `alone` a blob axis each and merges only axes of one kind.

    It is the frame of `held`, the shape of a blob that exists already, wherever that will do.
    """
    labels = [
        (axis,) if axis in alone else kinds[axis] if kinds else None for axis in range(len(shape))
    ]
    needed = [axis for axis, size in enumerate(shape) if size != 1 or axis in alone]
    frame = _frame_of(held, shape, needed) if held else None
    if frame and all(len({labels[axis] for axis in group}) <= 1 for group in frame):
        return frame

    axes = [axis for axis in range(len(shape)) if axis or axis in needed]
    if len(axes) <= max_rank:
        return [[axis] for axis in axes] or [[]]
    frame = [[axis] for axis in needed]
    for index in range(len(frame) - 1, 0, -1):
        if len(frame) > max_rank and labels[frame[index - 1][0]] == labels[frame[index][0]]:
            frame[index - 1] += frame.pop(index)
    if len(frame) > max_rank:
        raise UnsupportedError(
            f"it works on {len(frame)} separate axes, "
            f"and the target's tensors have at most {max_rank}"
        )
    return frame or [[]]


def _frame_of(held: Shape, shape: Shape, needed: list[int]) -> Frame | None:
    left = list(needed)
    frame: Frame = []
    for size in reversed(held):
        group = [left.pop()] if size == 1 and left and shape[left[-1]] == 1 else []
        while left and product([shape[axis] for axis in group]) != size:
            group.insert(0, left.pop())
        if product([shape[axis] for axis in group]) != size:
            return None
        frame.insert(0, group)
    return None if left else frame
