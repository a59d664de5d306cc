"""Resize and Upsample. Where ONNX leaves rounding open, it is onnxruntime's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.onnx.lift.context import known_array, known_ints, known_sizes
from nnconv.formats.onnx.lift.registry import OnnxNode, onnx_op
from nnconv.ir import Size, Value
from nnconv.ops import Builder, Sampling
from nnconv.ops.define import require
from nnconv.sizes import fixed, is_fixed, product

_CROP = "tf_crop_and_resize"
_PLAIN_COORDINATES = ("half_pixel", "pytorch_half_pixel", "asymmetric")
_COORDINATES = (
    *_PLAIN_COORDINATES,
    *("align_corners", "half_pixel_symmetric", "tf_half_pixel_for_nn", _CROP),
)
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
_POLICIES = {"not_larger": min, "not_smaller": max}
_STEEPEST_CUBIC = 2**10
_FINEST_FREE_SCALE = 2**8
"""The largest denominator of a scale whose products with free sizes are exact in float32."""


class _Change(NamedTuple):
    size: Size
    scale: float | None = None
    """None if it is the ratio of the sizes."""


def _scaled(size: Size, scale: float) -> _Change:
    require(scale > 0, "its scales must be positive")
    top, bottom = scale.as_integer_ratio()
    if is_fixed(size) or bottom > _FINEST_FREE_SCALE:
        new: Size = int(np.float32(scale) * np.float32(fixed(size, f"a size scaled by {scale:g}")))
    else:
        new = size * top // bottom
    return _Change(new, None if new * bottom == size * top else scale)


def _fitted(olds: Sequence[Size], news: Sequence[Size], policy: str) -> list[_Change]:
    if policy == "stretch":
        return [_Change(new) for new in news]
    sizes = np.array([fixed(size, "a size that keeps its ratio") for size in (*olds, *news)], "f4")
    scale = _POLICIES[policy](sizes[len(olds) :] / sizes[: len(olds)])
    return [_Change(int(scale * old + 0.5), float(scale)) for old in sizes[: len(olds)]]


def _on_axes(build: Builder, x: Value, changes: Mapping[int, _Change], sampling: Sampling) -> Value:
    """Resize any axes, by making them the spatial ones."""
    axes = sorted(changes)
    # TensorFlow's coordinates would also move the cells of an axis that keeps its size.
    is_image = axes[0] >= 2 and x.rank <= 4 and not sampling.coordinates.startswith("tf_")
    if is_image and all(x.shape[axis] != 1 or axis in changes for axis in range(2, x.rank)):
        axes = list(range(2, x.rank))
    others = [axis for axis in range(x.rank) if axis not in axes]
    sizes, scales = zip(*[changes.get(axis, _Change(x.shape[axis])) for axis in axes])
    y = build.transpose(x, others + axes)
    kept, space = y.shape[: len(others)], y.shape[len(others) :]
    y = build.reshape(y, (*(kept if len(kept) == 2 else (1, product(kept))), *space))
    y = build.Resize(y, sizes=sizes, sampling=sampling, scales=scales if any(scales) else None)
    return build.transpose(build.reshape(y, (*kept, *sizes)), ops.inverse(others + axes))


def _resized(
    node: OnnxNode, build: Builder, x: Value, changes: Mapping[int, _Change], sampling: Sampling
) -> Value:
    if all(change.size == x.shape[axis] for axis, change in changes.items()):
        return x
    changes = {axis: c for axis, c in changes.items() if c != _Change(x.shape[axis])}
    if not node.float32_only and (x.rank != 4 or min(changes) < 2):
        raise UnsupportedError("it does not resize an image")
    for axis, (new, scale) in list(changes.items()):
        old = x.shape[axis]
        if sampling.coordinates == "align_corners" and not sampling.antialias:
            changes[axis] = _Change(new)
        elif not node.float32_only:
            continue
        elif is_fixed(old) and is_fixed(new):
            if sampling.mode == "nearest" and scale is None:  # its rounding decides the ties
                changes[axis] = _Change(new, float(np.float32(new) / np.float32(old)))
        elif scale is not None and _reads_whole_blocks(sampling, scale):
            x, changes[axis] = build.slice(x, axis, 0, new * int(1 / scale)), _Change(new)
    axes = sorted(changes)
    while axes:
        x = _on_axes(build, x, {axis: changes[axis] for axis in axes[-2:]}, sampling)
        del axes[-2:]
    return x


def _reads_whole_blocks(sampling: Sampling, scale: float) -> bool:
    """Whether shrinking ignores the cells that are left over when the scale divides the size."""
    is_narrow = sampling.mode != "cubic" and not sampling.antialias
    return is_narrow and sampling.coordinates in _PLAIN_COORDINATES and (1 / scale).is_integer()


def _cropped(
    build: Builder,
    x: Value,
    changes: Mapping[int, _Change],
    sampling: Sampling,
    region: Sequence[float],
    fill: float,
) -> Value:
    require(len(region) == 2 * len(changes), "its region does not match its axes")
    for (axis, change), *window in zip(changes.items(), region, region[len(changes) :]):
        if change.size == x.shape[axis]:
            if window != [0, 1]:
                raise UnsupportedError("runtimes disagree on a crop that keeps the size of an axis")
            continue
        old, new = (fixed(size, "the size to crop") for size in (x.shape[axis], change.size))
        sampling = sampling._replace(window=tuple(window))
        x = _on_axes(build, x, {axis: change}, sampling)
        positions = sampling.positions(old, new).reshape(-1, *[1] * (x.rank - axis - 1))
        if (outside := (positions < 0) | (positions > old - 1)).any():
            x = build.Where(outside, build.constant(fill, x.dtype), x)
    return x


def _mode(mode: str, x: Value) -> str:
    if mode not in ("nearest", "linear", "bilinear", "cubic"):
        raise UnsupportedError(f"its mode {mode!r} is unknown")
    if mode != "nearest" and x.dtype.kind != "f":
        raise UnsupportedError("it interpolates whole numbers")
    return mode.removeprefix("bi")


def _scales(value: Value) -> list[float]:
    return known_array(value, "scales").ravel().tolist()


@onnx_op("Upsample")
def upsample(
    node: OnnxNode,
    build: Builder,
    x: Value,
    given: Value | None = None,
    *,
    mode: str = "nearest",
    scales: Sequence[float] = (),
    height_scale: float = 1.0,
    width_scale: float = 1.0,
) -> Value:
    sampling = Sampling(_mode(mode, x), "asymmetric", "floor")
    if given is not None and given.op is ops.Sizes:
        raise UnsupportedError("its scales depend on free sizes; fix them with --input-shape")
    scales = _scales(given) if given else scales or (1.0, 1.0, height_scale, width_scale)
    changes = dict(enumerate(_scaled(*pair) for pair in zip(x.shape, scales, strict=True)))
    if mode == "nearest":  # shrinking rounds up
        shrunk = {axis: changes.pop(axis) for axis, scale in enumerate(scales) if scale < 1}
        x = _resized(node, build, x, shrunk, sampling._replace(rounding="ceil"))
    return _resized(node, build, x, changes, sampling)


@onnx_op("Resize")
def resize(
    node: OnnxNode,
    build: Builder,
    x: Value,
    *given: Value | None,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    if node.opset < 11:
        return upsample(node, build, x, *given, mode=mode)
    coordinates = coordinate_transformation_mode
    if coordinates not in _COORDINATES or nearest_mode not in _ROUNDINGS:
        raise UnsupportedError(f"its sampling ({coordinates}, {nearest_mode}) is unknown")
    require(abs(cubic_coeff_a) < _STEEPEST_CUBIC, "its cubic coefficient is out of range")
    present = [None if value is None or 0 in value.shape else value for value in given]
    region, scales, sizes = (*present, None, None, None)[:3]
    if keep_aspect_ratio_policy != "stretch" and min(axes, default=0) < 0:
        node.dispute_shape()  # onnxruntime leaves such an axis as it is
        node.keep_in_onnx()
    axes = [ops.normal_axis(axis, x.rank) for axis in axes or range(x.rank)]
    olds = [x.shape[axis] for axis in axes]
    if sizes is not None:
        is_free = keep_aspect_ratio_policy == "stretch"
        news = known_sizes(sizes, "sizes") if is_free else known_ints(sizes, "sizes")
        listed = _fitted(olds, news, keep_aspect_ratio_policy)
    else:
        require(scales is not None, "it has neither scales nor sizes")
        listed = [_scaled(*pair) for pair in zip(olds, _scales(scales), strict=True)]  # type: ignore[arg-type]
    changes = dict(zip(axes, listed, strict=True))
    sampling = Sampling(
        _mode(mode, x),
        coordinates,
        nearest_mode,
        cubic_coeff_a,
        bool(exclude_outside),
        bool(antialias) and mode != "nearest",
    )
    if coordinates != _CROP:
        return _resized(node, build, x, changes, sampling)
    node.keep_in_onnx()
    whole = [0.0] * len(axes) + [1.0] * len(axes)
    bounds = known_array(region, "region").tolist() if region else whole
    return _cropped(build, x, changes, sampling, bounds, extrapolation_value)
