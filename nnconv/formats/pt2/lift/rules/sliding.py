"""Convolutions and pools. PyTorch also takes one image without a batch axis."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.pt2.lift.operands import each_axis
from nnconv.formats.pt2.lift.registry import TorchNode, aten
from nnconv.ir import FLOAT32, Shape, Value
from nnconv.limits import MAX_MADE_ELEMENTS, MAX_PARTS
from nnconv.ops import Builder
from nnconv.ops.define import require
from nnconv.ops.library import windows
from nnconv.sizes import fixed, is_fixed, product, static


def _batched(build: Builder, x: Value, rank: int, change: Callable[[Value], Value]) -> Value:
    """`rank` counts the spatial axes."""
    require(x.rank - rank in (1, 2), f"its {rank}-D window does not fit an input of rank {x.rank}")
    if x.rank == rank + 2:
        return change(x)
    return build.squeeze(change(build.unsqueeze(x, [0])), [0])


def _pairs(padding: Any, rank: int) -> ops.Pads:
    pads = each_axis(padding, rank, "its padding")
    require(min(pads) >= 0, "its padding is negative")
    return tuple(zip(pads, pads))


@aten("conv1d conv2d conv3d convolution conv_transpose1d conv_transpose2d conv_transpose3d")
@aten("_convolution", ignores=("benchmark", "deterministic", "allow_tf32"))
def convolution(
    node: TorchNode,
    build: Builder,
    x: Value,
    *,
    weight: Value,
    bias: Value | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    transposed: bool = False,
    output_padding: Any = 0,
) -> Value:
    require(x.dtype.kind == "f", "it works on integers")
    rank, layer = weight.rank - 2, build.Conv
    strides = each_axis(stride, rank, "its stride")
    dilations = each_axis(dilation, rank, "its dilation")
    if padding == "same":
        extents = ops.extents(ops.kernel_of(weight), dilations)
        pads = tuple([((extent - 1) // 2, extent // 2) for extent in extents])
    else:
        pads = _pairs(0 if padding == "valid" else padding, rank)
    if transposed or "transpose" in node.op:
        extras = each_axis(output_padding, rank, "its output padding")
        pads = tuple([(before, after - extra) for (before, after), extra in zip(pads, extras)])
        layer, weight = build.ConvTranspose, windows.outputs_first(build, weight, groups)
    shift = bias or build.full(weight.shape[:1], 0)
    window = {"strides": strides, "dilations": dilations, "pads": pads, "group": groups}
    return _batched(build, x, rank, lambda images: layer(images, weight, shift, **window))


def _rank_in(name: str) -> int:
    return int(name.removesuffix("_with_indices")[-2])


@aten(" ".join(f"avg_pool{n}d max_pool{n}d max_pool{n}d_with_indices" for n in "123"))
def pool(
    node: TorchNode,
    build: Builder,
    x: Value,
    *,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    rank = _rank_in(node.op)
    kernel = each_axis(kernel_size, rank, "its kernel size")
    strides = each_axis(stride or kernel, rank, "its stride")
    dilations = each_axis(dilation, rank, "its dilation")
    window = {"kernel": kernel, "strides": strides, "dilations": dilations}

    def pooled(images: Value) -> Value:
        pads = declared = _pairs(padding, rank)
        if ceil_mode:
            pads = windows.rounding_up(images, ops.extents(kernel, dilations), strides, declared)
        if node.op.startswith("max"):
            return build.MaxPool(images, pads=pads, **window)
        if divisor_override is None:
            counts = count_include_pad and any(map(any, declared))
            return windows.average(build, images, declared, pads, counts, **window)
        mean = build.AveragePool(images, pads=pads, count_pads=True, **window)
        return build.Mul(mean, prod(kernel) / divisor_override)

    return _batched(build, build.cast(x, FLOAT32), rank, pooled)


@aten(" ".join(f"adaptive_avg_pool{n}d adaptive_max_pool{n}d" for n in "123"))
@aten("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def adaptive_pool(node: TorchNode, build: Builder, x: Value, *, output_size: Shape) -> Value:
    rank, kind = _rank_in(node.op), "max" if "max" in node.op else "mean"
    sizes = tuple(output_size) * (rank if len(output_size) == 1 else 1)
    return _batched(build, x, rank, lambda images: _pooled_to(build, images, sizes, kind))


def _pooled_to(build: Builder, x: Value, sizes: Shape, kind: str) -> Value:
    if set(sizes) == {1}:
        return build.GlobalPool(x, kind=kind)
    kernel, strides = [1] * len(sizes), [1] * len(sizes)
    for axis, (old, new) in enumerate(zip(x.shape[2:], sizes, strict=True), 2):
        if new == 1 and not is_fixed(old):
            x = build.reduce(kind, x, [axis])
        elif new != old:
            size, count = static([old, new], "the size that it pools")
            require(0 < count <= MAX_PARTS >> 4, f"it cannot pool to a size of {count}")
            spans = [(i * size // count, -(-(i + 1) * size // count)) for i in range(count)]
            length, step = spans[0][1], size // count or 1
            if spans == [(at, at + length) for at in range(0, size - length + 1, step)]:
                kernel[axis - 2], strides[axis - 2] = length, step
            else:
                x = _pooled_unevenly(build, x, axis, spans, kind)
    if set(kernel) == {1}:
        return x
    layer, ones = build.MaxPool if kind == "max" else build.AveragePool, (1,) * len(sizes)
    return layer(
        x, kernel=tuple(kernel), strides=tuple(strides), dilations=ones, pads=((0, 0),) * len(sizes)
    )


def _pooled_unevenly(
    build: Builder, x: Value, axis: int, spans: list[tuple[int, int]], kind: str
) -> Value:
    size = spans[-1][1]
    if kind == "max" or size * len(spans) > MAX_MADE_ELEMENTS >> 4:
        parts = [build.reduce(kind, build.slice(x, axis, *span), [axis]) for span in spans]
        return build.concat(parts, axis)
    shares = np.zeros((len(spans), size))
    for row, (start, stop) in zip(shares, spans):
        row[start:stop] = 1 / (stop - start)
    y = build.Dense(build.move_axis(x, axis, -1), shares, np.zeros(len(spans)))
    return build.move_axis(y, -1, axis)


@aten("im2col")
def image_to_columns(
    node: TorchNode,
    build: Builder,
    x: Value,
    *,
    kernel_size: Any,
    dilation: Any,
    padding: Any,
    stride: Any,
) -> Value:
    """A convolution whose kernels each pick one cell of the window."""
    kernel, channels = (
        each_axis(kernel_size, 2, "its kernel size"),
        fixed(x.shape[-3], "its channels"),
    )
    if not 0 < max(channels, 1) * prod(kernel) ** 2 <= MAX_MADE_ELEMENTS:
        raise UnsupportedError("its windows are too large")
    picks = np.tile(np.eye(prod(kernel), dtype=FLOAT32), (channels, 1)).reshape(-1, 1, *kernel)
    window = {"stride": stride, "padding": padding, "dilation": dilation}
    y = convolution(node, build, x, weight=build.constant(picks), groups=channels, **window)
    return build.reshape(y, (*y.shape[:-2], product(y.shape[-2:])))


@aten("col2im")
def columns_to_image(
    node: TorchNode,
    build: Builder,
    x: Value,
    *,
    output_size: Shape,
    kernel_size: Any,
    dilation: Any,
    padding: Any,
    stride: Any,
) -> Value:
    kernel, strides, dilations = (
        each_axis(own, 2, "its window") for own in (kernel_size, stride, dilation)
    )
    window = kernel, strides, dilations, _pairs(padding, 2)
    return _batched(
        build, x, 1, lambda own: windows.columns_to_image(build, own, output_size, *window)
    )
