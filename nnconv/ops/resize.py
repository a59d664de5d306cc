"""Resizing the spatial axes of (batch, channel, *space)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from nnconv.errors import UnsupportedError
from nnconv.ir import Shape, Size, Trait, Type, Value
from nnconv.limits import MAX_MADE_ELEMENTS
from nnconv.ops.define import op, require
from nnconv.ops.movement import replaced
from nnconv.ops.sampling import Sampling
from nnconv.sizes import at_most, fixed, is_fixed

if TYPE_CHECKING:
    from nnconv.ops.builder import Builder

Scales = tuple[float | None, ...]

_MAX_SIZE = 2**24  # runtimes count places in float32


def whole_factor(size: Size, new_size: Size) -> int | None:
    """k, if the new size is always k times the old."""
    factor = new_size // size
    return factor if is_fixed(factor) and size * factor == new_size else None


def _resize_by_axis(
    build: Builder, x: Value, sizes: Shape, sampling: Sampling, scales: Scales | None
) -> Value:
    y = x
    for axis, new_size in enumerate(sizes, 2):
        scale = scales[axis - 2] if scales else None
        factor = whole_factor(x.shape[axis], new_size)
        if x.shape[axis] == 1:
            y = build.broadcast_to(y, replaced(y.shape, axis, new_size))
            continue
        if factor and scale in (None, factor) and sampling.repeats(factor):
            cells = build.unsqueeze(y, [axis + 1])
            cells = build.broadcast_to(cells, replaced(cells.shape, axis + 1, factor))
            y = build.reshape(cells, replaced(y.shape, axis, new_size))
            continue
        old, new = (fixed(size, "the size to resize") for size in (x.shape[axis], new_size))
        if old * new > MAX_MADE_ELEMENTS:
            raise UnsupportedError(f"resizing from {old} to {new} needs too large a matrix")
        matrix: Any = sampling.matrix(old, new, scale)
        rows = build.Dense(build.move_axis(y, axis, -1), matrix, np.zeros(new))
        y = build.move_axis(rows, -1, axis)
    return build.Identity(y)


@op(Trait.IMAGE, expand=_resize_by_axis)
def Resize(x: Value, *, sizes: Shape, sampling: Sampling, scales: Scales | None = None) -> Type:
    """x, of (batch, channel, *space), resampled to (batch, channel, *sizes).

    `sampling` is an `ops.sampling.Sampling(mode, coordinates, ...)`, whose fields are those of
    ONNX's Resize. `scales`, one for each spatial axis, place the samples where they differ from the
    ratio of the sizes.
    """
    sampling.check()
    require(len(sizes) == x.rank - 2, "it needs one size for each spatial axis")
    require(not any(at_most(size, 0) for size in sizes), "its output is empty")
    if any(is_fixed(size) and size > _MAX_SIZE for size in sizes):
        raise UnsupportedError(f"it resizes an axis to more than {_MAX_SIZE:,} cells")
    return Type(x.dtype, (*x.shape[:2], *sizes))
