"""Resizing images, and reading them at computed places."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from math import prod
from typing import Any

import numpy as np

from nnconv.errors import UnsupportedError
from nnconv.formats.pt2.lift.operands import Scalar, number
from nnconv.formats.pt2.lift.registry import TorchNode, aten
from nnconv.ir import FLOAT32, Shape, Size, Value
from nnconv.limits import MAX_MADE_ELEMENTS
from nnconv.ops import Builder
from nnconv.ops.define import require
from nnconv.ops.sampling import Sampling
from nnconv.sizes import fixed, is_fixed, is_static, static

_MAX_COMPARED = 2**16


def _sampling(name: str, align_corners: bool) -> Sampling:
    if "nearest_exact" in name:
        return Sampling("nearest", "half_pixel", "round_prefer_ceil")
    if "nearest" in name:
        return Sampling("nearest", "asymmetric", "floor")
    mode = "cubic" if "cubic" in name else "linear"
    if not name.endswith("_aa"):
        return Sampling(mode, "align_corners" if align_corners else "half_pixel")
    if align_corners:
        raise UnsupportedError("it combines antialias with align_corners")
    return Sampling(mode, cubic_a=-0.5, exclude_outside=True, antialias=True)


def _scaled(size: Size, scale: float) -> Size:
    if is_fixed(size):
        return int(size * scale)
    ratio = Fraction(scale)
    if ratio.denominator > 2**10:  # PyTorch's product would round
        fixed(size, f"a size that it scales by {scale}")
    return size * ratio.numerator // ratio.denominator


def _nearest_cells(old: int, new: int, scale: float | None, offset: float, dtype: Any) -> Any:
    places = np.arange(new, dtype=dtype) + dtype(offset)
    if dtype is np.float64 and not scale:
        return (places * old // new).astype(np.int64)
    step = dtype(1 / scale) if scale else dtype(old) / dtype(new)
    return np.minimum((places * step).astype(np.int64), old - 1)


@aten(" ".join(f"upsample_nearest{n}d _upsample_nearest_exact{n}d" for n in "123"))
@aten("upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d")
@aten("_upsample_bilinear2d_aa _upsample_bicubic2d_aa")
def resize(
    node: TorchNode,
    build: Builder,
    x: Value,
    *,
    output_size: Shape | None = None,
    align_corners: bool = False,
    scale_factors: Sequence[Scalar] | None = None,
    scales: float | None = None,
    scales_d: float | None = None,
    scales_h: float | None = None,
    scales_w: float | None = None,
) -> Value:
    sampling, x = _sampling(node.op, align_corners), build.cast(x, FLOAT32)
    given = scale_factors or [scales_d, scales_h, scales or scales_w][5 - x.rank :]
    factors = [None if own is None else number(own, "its scale") for own in given]
    sizes = tuple(output_size or map(_scaled, x.shape[2:], factors))  # type: ignore[arg-type]
    kept: list[float | None] = []
    for axis, (old, new, scale) in enumerate(zip(x.shape[2:], sizes, factors, strict=True), 2):
        ratio = Fraction(scale or 1)
        if not scale or align_corners or old * ratio.numerator == new * ratio.denominator:
            scale = None
        elif is_static([old, new]) and new in (old, 2 * old) and sampling.mode != "cubic":
            raise UnsupportedError(f"PyTorch's kernels disagree on scaling {old} by {scale}")
        if sampling.mode == "nearest" and is_fixed(old) and is_fixed(new) and new < _MAX_COMPARED:
            offset = 0.5 if "exact" in node.op else 0
            cells, exact = (
                _nearest_cells(old, new, scale, offset, t) for t in (np.float32, np.float64)
            )
            if scale or (cells != exact).any():  # float32 can fall short of a cell's edge
                x, scale = build.Gather(x, cells, axis=axis), None
        kept.append(scale)
    if sizes == x.shape[2:] and not any(kept):
        return x
    return build.Resize(
        x, sizes=sizes, sampling=sampling, scales=tuple(kept) if any(kept) else None
    )


@aten(
    "grid_sampler grid_sampler_2d grid_sampler_3d",
    choices={"interpolation_mode": range(3), "padding_mode": range(3)},
)
def grid_sample(
    node: TorchNode,
    build: Builder,
    x: Value,
    *,
    grid: Value,
    interpolation_mode: int,
    padding_mode: int,
    align_corners: bool,
) -> Value:
    mode = ("linear", "nearest", "cubic")[interpolation_mode]
    padding = ("zeros", "border", "reflection")[padding_mode]
    return build.GridSample(x, grid, mode=mode, padding=padding, align_corners=align_corners)


@aten("affine_grid_generator")
def affine_grid(
    node: TorchNode, build: Builder, *, theta: Value, size: Shape, align_corners: bool
) -> Value:
    space = static(size[2:], "the size of its grid")
    require(
        min(space) > 0 and prod(space) <= MAX_MADE_ELEMENTS >> 4, "its grid is empty or too large"
    )
    lines = [(2 * np.arange(n) + 1 - n) / max(n - 1 if align_corners else n, 1) for n in space]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(space)], -1)
    y = build.MatMul(points.reshape(1, prod(space), -1), build.move_axis(theta, 1, 2))
    return build.reshape(y, (theta.shape[0], *space, len(space)))
