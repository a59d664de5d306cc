"""Ops that read images at computed places."""

from __future__ import annotations

from math import prod

import numpy as np

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.onnx.lift.context import known_ints
from nnconv.formats.onnx.lift.registry import OnnxNode, onnx_op
from nnconv.ir import Value
from nnconv.limits import MAX_MADE_ELEMENTS
from nnconv.ops import Builder, Steps
from nnconv.ops.define import require
from nnconv.ops.library import windows
from nnconv.sizes import static


def _bound(elements: int) -> None:
    if elements > MAX_MADE_ELEMENTS:
        raise UnsupportedError(f"its grid of {elements:,} numbers is too large")


@onnx_op("GridSample")
def grid_sample(
    node: OnnxNode,
    build: Builder,
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    node.keep_in_onnx()
    mode = mode.removeprefix("bi")
    require(mode in ("linear", "nearest", "cubic"), "its mode is unknown")
    require(padding_mode in ("zeros", "border", "reflection"), "its padding is unknown")
    if x.dtype.kind != "f":
        raise UnsupportedError("it interpolates whole numbers")
    return build.GridSample(
        x, grid, mode=mode, padding=padding_mode, align_corners=bool(align_corners)
    )


@onnx_op("AffineGrid")
def affine_grid(
    node: OnnxNode, build: Builder, theta: Value, size: Value, *, align_corners: int = 0
) -> Value:
    node.keep_in_onnx()
    space = known_ints(size, "size")[2:]
    require(len(space) in (2, 3) and min(space) > 0, "its size is not that of an image")
    _bound(prod(space) * (len(space) + 1))
    lines = [
        np.linspace(-1, 1, n) if align_corners else (2 * np.arange(n) + 1) / n - 1 for n in space
    ]
    places = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(space)], -1)
    rows = build.constant(places.reshape(1, -1, len(space) + 1), theta.dtype)
    moved = build.MatMul(rows, build.move_axis(theta, 1, 2))
    return build.reshape(moved, (theta.shape[0], *space, len(space)))


@onnx_op("DeformConv", ignores=("kernel_shape",))
def deformable_conv(
    node: OnnxNode,
    build: Builder,
    x: Value,
    weight: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    dilations: Steps = (1, 1),
    group: int = 1,
    offset_group: int = 1,
    pads: Steps = (0, 0, 0, 0),
    strides: Steps = (1, 1),
) -> Value:
    """Sample the cells under each tap of the kernel, and mix them with a 1x1 convolution."""
    node.keep_in_onnx()
    if x.rank != 4:
        raise UnsupportedError("only its form for 2-D images is supported")
    batch, channels, *space = static(x.shape, "the size of its input")
    kernel, out = ops.kernel_of(weight), static(offsets.shape[2:], "the size of its offsets")
    taps, cells, parts = prod(kernel), prod(out), batch * offset_group
    _bound(2 * taps * cells)

    def spaced(counts: Steps, steps: Steps) -> np.ndarray:
        return np.indices(counts).reshape(2, -1).T * steps

    places = spaced(kernel, dilations)[:, None] + spaced(out, strides) - pads[:2]
    shifts = build.move_axis(build.reshape(offsets, (parts, taps, 2, cells)), 2, 3)
    grid = build.Add(build.Mul(shifts, 2 / np.array(space)), (2 * places + 1) / space - 1)
    images = build.reshape(x, (parts, channels // offset_group, *space))
    y = build.GridSample(images, build.slice(grid, 3, 1, -1, -1))
    if mask is not None:
        y = build.Mul(y, build.reshape(mask, (parts, 1, taps, cells)))
    samples = build.reshape(y, (batch, channels * taps, *out))
    mix = build.reshape(weight, (weight.shape[0], -1, 1, 1))
    bias = bias or build.full(weight.shape[:1], 0, x.dtype)
    return windows.convolve(build, samples, mix, bias, (1, 1), (1, 1), "valid", group)


@onnx_op("RoiAlign")
def roi_align(
    node: OnnxNode,
    build: Builder,
    x: Value,
    boxes: Value,
    images: Value,
    *,
    coordinate_transformation_mode: str = "",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    node.keep_in_onnx()
    if mode != "avg" or sampling_ratio <= 0 or x.shape[0] != 1:
        raise UnsupportedError("only averages over one image, with a sampling ratio, are supported")
    default = "half_pixel" if node.opset >= 16 else "output_half_pixel"
    is_centred = (coordinate_transformation_mode or default) == "half_pixel"
    size = np.array(static(x.shape[:1:-1], "the size of its input"), np.float32)
    count, rows, columns = boxes.shape[0], output_height, output_width
    points = (rows * sampling_ratio, columns * sampling_ratio)
    _bound(2 * prod(points))
    corners = build.Sub(build.Mul(boxes, spatial_scale), 0.5 if is_centred else 0.0)
    start, end = build.split(build.unsqueeze(corners, [1]), 2, [2, 2])
    extent = build.Sub(end, start) if is_centred else build.Max(build.Sub(end, start), 1)
    shares = ((np.indices(points).reshape(1, 2, -1).swapaxes(1, 2) + 0.5) / points)[..., ::-1]
    places = build.unsqueeze(build.Add(start, build.Mul(extent, shares)), [0])
    grid = build.Add(build.Mul(places, 2 / size), 1 / size - 1)
    # A sample more than one cell outside the image counts as zero.
    outside = build.cast(build.Or(build.Less(places, -1), build.Greater(places, size)), x.dtype)
    inside = build.Sub(1, build.reduce("max", outside, [3], keep=False))
    samples = build.Mul(build.GridSample(x, grid, padding="border"), inside)
    window = (sampling_ratio, sampling_ratio)
    stacked = build.reshape(samples, (1, x.shape[1], count * points[0], points[1]))
    y = windows.pool(build, stacked, "mean", window, window, "valid")
    return build.move_axis(build.reshape(y, (x.shape[1], count, rows, columns)), 1, 0)
