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
from nnconv.sizes import at_most, fixed, is_fixed, is_static, minimum

if TYPE_CHECKING:
    from nnconv.ops.builder import Builder

Scales = tuple[float | None, ...]

_RADII = {"linear": 1, "cubic": 2}
_COMPUTED_COORDINATES = ("align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel")
_MAX_SIZE = 2**24  # runtimes count places in float32


def whole_factor(size: Size, new_size: Size) -> int | None:
    """k, if the new size is always k times the old."""
    factor = new_size // size
    return factor if is_fixed(factor) and size * factor == new_size else None


def _has_formula(sampling: Sampling) -> bool:
    """Whether `_resample` can work out its weights."""
    return (
        sampling.mode in _RADII
        and sampling.coordinates in _COMPUTED_COORDINATES
        and not sampling.table_steps
        and (sampling.exclude_outside or not sampling.antialias)
    )


def _resample(
    build: Builder, x: Value, axis: int, new: Size, sampling: Sampling, scale: float | None
) -> Value:
    """Multiplies by `sampling.matrix`, worked out as the model runs because a size is free."""
    old, rows = x.shape[axis], build.move_axis(x, axis, -1)

    def number(size: Size) -> Value:
        return build.size(size, x.dtype)

    width = build.constant(1 / scale, x.dtype) if scale else build.Div(number(old), number(new))
    places = build.arange(new, x.dtype)
    if sampling.coordinates == "align_corners":
        places = build.Div(build.Mul(places, number(old - 1)), build.Max(number(new - 1), 1))
    elif sampling.coordinates == "asymmetric":
        places = build.Mul(places, width)
    else:
        places = build.Sub(build.Mul(build.Add(places, 0.5), width), 0.5)
    if sampling.coordinates == "pytorch_half_pixel":  # a single cell lies at 0
        places = build.Mul(places, number(minimum(new - 1, 1)))

    if margin := 0 if sampling.exclude_outside else _RADII[sampling.mode]:
        pads = replaced(((0, 0),) * x.rank, x.rank - 1, (margin, margin))
        rows, places = build.Pad(rows, pads=pads, mode="edge"), build.Add(places, margin)
    cells = build.unsqueeze(build.arange(old + 2 * margin, x.dtype), [1])
    distance = build.Abs(build.Sub(cells, places))
    if sampling.antialias:
        distance = build.Div(distance, build.Max(width, 1))
    weights = _filter(build, distance, sampling)
    weights = build.Div(weights, build.reduce("sum", weights, [0]))
    return build.move_axis(build.MatMul(rows, weights), -1, axis)


def _filter(build: Builder, distance: Value, sampling: Sampling) -> Value:
    """Each piece is 0 at the ends of its stretch, so clipping the distance selects it."""
    near = build.Min(distance, 1)
    linear = build.Sub(1, near)
    if sampling.mode == "linear":
        return linear
    a, far = sampling.cubic_a, build.Clip(distance, low=1.0, high=2.0)
    inner = build.Mul(linear, build.Add(build.Mul(near, build.Sub(1, build.Mul(near, a + 2))), 1))
    outer = build.Mul(build.Mul(build.Sub(far, 1), a), build.Square(build.Sub(far, 2)))
    return build.Add(inner, outer)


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
        if not is_static((x.shape[axis], new_size)) and _has_formula(sampling):
            y = _resample(build, y, axis, new_size, sampling, scale)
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
