"""Resizing: a Resize node where it samples the same places, and otherwise gathers or matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnconv import ops
from nnconv.formats.onnx.file.nodes import opset_of
from nnconv.formats.onnx.lower.emitter import Emitter, decomposes, lowers
from nnconv.ir import FLOAT32, Node, Shape, Size, Value
from nnconv.ops.movement import replaced
from nnconv.ops.resize import whole_factor
from nnconv.ops.sampling import Sampling
from nnconv.passes.general.legalize import expand
from nnconv.rewrite import Replacement
from nnconv.sizes import fixed, is_fixed, is_static, maximum

Axis = tuple[Size, Size, float | None]
"""The old size, the new size, and the scale if it is not their ratio."""

_TIE = 1e-3
_REACH = 5  # cells on either side that the widest filter reads
_MAX_FACTOR = 2**10


def _axes(node: Node) -> list[Axis]:
    sizes = node.attrs["sizes"]
    return list(zip(node.inputs[0].shape[2:], sizes, node.attrs["scales"] or [None] * len(sizes)))


def _only_repeats(sampling: Sampling, axis: Axis) -> bool:
    factor = whole_factor(*axis[:2])
    return factor is not None and axis[2] in (None, factor) and sampling.repeats(factor)


def _scale(old: Size, new: Size, scale: float | None) -> float | None:
    """A scale from which runtimes get the new size, in float32 and in float64."""
    if not (is_fixed(old) and is_fixed(new)):
        return scale or whole_factor(old, new)
    ratio = np.float32(scale or new / old)
    return float(ratio) if int(ratio * np.float32(old)) == int(float(ratio) * old) == new else None


def _positions(sampling: Sampling, axis: Axis) -> Any:
    """Where the cells lie between their neighbours, if that is the same at every free size."""
    old, new, scale = axis
    if is_fixed(old) and is_fixed(new):
        return sampling.positions(old, new, scale)
    factor = whole_factor(old, new)
    return (
        sampling.positions(2, 2 * factor)
        if factor and "corners" not in sampling.coordinates
        else None
    )


def _is_expressible(sampling: Sampling, axis: Axis, opset: int) -> bool:
    old, new, scale = axis
    if scale is not None and _scale(*axis) is None:
        return False
    if sampling.coordinates == "half_pixel_symmetric" and opset < 19:
        return False
    positions = _positions(sampling, axis)
    if sampling.mode == "nearest":
        if positions is None:
            return False
        if sampling.coordinates == "tf_half_pixel_for_nn" and sampling.rounding != "floor":
            return False
        # A runtime's float32 may put a position on the wrong side of a tie.
        edges = positions if sampling.rounding in ("floor", "ceil") else positions + 0.5
        return old == new or bool((np.abs(edges - np.rint(edges))[1:] > _TIE).all())
    if sampling.table_steps and (positions is None or (positions * sampling.table_steps % 1).any()):
        return False
    enlarges = whole_factor(old, new) or (is_fixed(old) and is_fixed(new) and new >= old)
    is_known = sampling.mode in ("linear", "cubic") and "tf_" not in sampling.coordinates
    return is_known and bool(enlarges or not sampling.antialias)


def _nearest_cells(build: ops.Builder, sampling: Sampling, axis: Axis) -> Value | None:
    old, new, scale = axis
    if is_fixed(old) and is_fixed(new):
        return build.constant(sampling.nearest(old, new, scale))
    span = maximum(new - 1, 1)
    lines: dict[tuple[str, str], tuple[Size, Size, Size]] = {
        ("asymmetric", "floor"): (old, 0, new),
        ("tf_half_pixel_for_nn", "floor"): (2 * old, old, 2 * new),
        ("half_pixel", "round_prefer_ceil"): (2 * old, old, 2 * new),
        ("align_corners", "round_prefer_ceil"): (2 * old - 2, span, 2 * span),
    }
    line = lines.get((sampling.coordinates, sampling.rounding))
    if line is None or scale is not None:
        return None
    slope, offset, divisor = map(build.size, line)
    return build.Div(build.Add(build.Mul(build.arange(new), slope), offset), divisor)


def _enlarged(build: ops.Builder, x: Value, sampling: Sampling, axis: int, factor: int) -> Value:
    """At any size: a transposed convolution, divided by the weights that fall inside the image."""
    middle = 2 * _REACH + 1
    column = sampling.matrix(2 * middle + 1, (2 * middle + 1) * factor)[:, middle]
    taps = column[(middle - _REACH) * factor : (middle + _REACH + 1) * factor]
    ones = (1,) * (x.rank - 2)
    pads = replaced(((0, 0),) * len(ones), axis - 2, (_REACH * factor,) * 2)
    window = {"strides": replaced(ones, axis - 2, factor), "dilations": ones, "pads": pads}

    def spread(x: Value) -> Value:
        count = fixed(x.shape[1], "the number of channels")
        weight = np.tile(taps, count).reshape(count, 1, *replaced(ones, axis - 2, -1))
        return build.ConvTranspose(x, weight, np.zeros(count), group=count, **window)

    inside = build.full(replaced((1,) * x.rank, axis, x.shape[axis]), 1)
    return build.Div(spread(x), spread(inside))


def _filtered(node: Node, build: ops.Builder) -> Replacement:
    (y,), sampling = node.inputs, node.attrs["sampling"]
    factors = [whole_factor(old, new) for old, new, scale in _axes(node) if scale is None]
    is_periodic = len(factors) == y.rank - 2 and all(n and n <= _MAX_FACTOR for n in factors)
    is_periodic &= sampling.exclude_outside and "corners" not in sampling.coordinates
    if is_static(y.shape[2:]) or not is_periodic:
        return expand(node, build)
    for axis, factor in enumerate(factors, 2):
        y = _enlarged(build, y, sampling, axis, factor or 1)
    return y


@decomposes(ops.Resize)
def unusual_resize(node: Node, build: ops.Builder) -> Replacement:
    (y,), sampling, opset = node.inputs, node.attrs["sampling"], opset_of(build.graph)
    axes = _axes(node)
    if all(_only_repeats(sampling, axis) for axis in axes):
        return None
    has_kernel = y.rank == 4 or (sampling.mode != "cubic" and y.rank <= 5)
    if has_kernel and all(_is_expressible(sampling, axis, opset) for axis in axes):
        return None
    if sampling.mode != "nearest":
        return _filtered(node, build)
    for index, axis in enumerate(axes, 2):
        if (cells := _nearest_cells(build, sampling, axis)) is None:
            return expand(node, build)
        y = build.Gather(y, cells, axis=index)
    return y


@lowers(ops.Resize, since=11)
def resize(out: Emitter, node: Node, x: Value, sizes: Shape, sampling: Sampling, **_: Any) -> Value:
    axes = _axes(node)
    if all(_only_repeats(sampling, axis) for axis in axes):
        sampling = Sampling("nearest", "asymmetric", "floor")
    elif sampling.coordinates == "tf_half_pixel_for_nn":  # opset 13 dropped it
        sampling = Sampling("nearest", "half_pixel", "round_prefer_ceil")
    attributes = {"mode": sampling.mode, "coordinate_transformation_mode": sampling.coordinates}
    if sampling.mode == "nearest":
        attributes["nearest_mode"] = sampling.rounding
    extra: dict[str, Any] = {}
    if sampling.mode == "cubic":
        extra = {
            "cubic_coeff_a": float(sampling.cubic_a),
            "exclude_outside": sampling.exclude_outside,
        }
    omitted = out.array([], FLOAT32) if out.opset < 13 else None
    scales = [_scale(*axis) for axis in axes]
    operands = [omitted, out.array([1, 1, *scales], FLOAT32)] if all(scales) else None
    operands = operands or [omitted, omitted, out.sizes(node.output.shape)]
    return out.node("Resize", x, *operands, **attributes, **extra)


@lowers(ops.GridSample, since=16)
def grid_sample(out: Emitter, node: Node, x: Value, grid: Value, mode: str, **attrs: Any) -> Value:
    if x.rank != 4:
        out.require(20, "sampling anything but an image")
    name = f"bi{mode}" if out.opset < 20 and mode != "nearest" else mode
    edges = {"padding_mode": attrs["padding"], "align_corners": attrs["align_corners"]}
    return out.node("GridSample", x, grid, mode=name, **edges)
