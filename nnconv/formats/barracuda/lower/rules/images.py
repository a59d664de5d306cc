"""Layers on images, and the cases of them that Barracuda lacks or miscomputes."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.backend import windows
from nnconv.formats.backend.channels_last import lower_channels_last
from nnconv.formats.barracuda.lower.net import LOWERINGS, BarracudaNet, dataset_of
from nnconv.formats.barracuda.lower.rules.movement import sliced
from nnconv.ir import FLOAT32, Node, Op, Shape, Value
from nnconv.limits import MAX_MADE_ELEMENTS
from nnconv.ops import Builder, Sampling, Steps
from nnconv.passes.general.legalize import expand
from nnconv.rewrite import Replacement
from nnconv.sizes import lower_bound, static
from nnconv.tensor import Deferred, Strided, Tensor


def _is_native_resize(x: Value, sizes: Shape, sampling: Sampling, scales: Any) -> bool:
    factors = list(map(ops.whole_factor, x.shape[2:], sizes))
    if scales and list(scales) != factors:
        return False
    if sampling.mode == "nearest":
        return all(factor and sampling.repeats(factor) for factor in factors)
    is_plain = (
        sampling.coordinates in ("half_pixel", "pytorch_half_pixel") and not sampling.antialias
    )
    return (
        sampling.mode == "linear"
        and is_plain
        and (sampling.coordinates == "half_pixel" or 1 not in sizes)
    )


def _can_pad_itself(window: Node) -> bool:
    x, attrs = window.inputs[0], window.attrs
    (top, _), (left, right) = attrs["pads"]
    if attrs.get("count_pads"):
        return ops.is_unpadded(window)
    if window.op is not ops.Conv or attrs["group"] > 1:
        return left == top  # Burst takes the top pad for the left one
    if windows.kernel_of(window) == (1, 1):
        return ops.is_unpadded(window)  # the compute shader for this size ignores them
    # Burst copies a row for each column of the kernel, and asserts if that misses the image.
    _, extent = windows.extents_of(window)
    _, stride = attrs["strides"]
    width = max(lower_bound(x.shape[3]), extent - left - right, 1)
    last_start = (width + left + right - extent) // stride * stride
    if left and stride > 1:
        return left <= last_start and max(extent - left, stride) - 1 <= width
    return left <= last_start + 1 and extent - left - 1 <= width


def _needs_expansion(layer: Node) -> bool:
    x, op, attrs = layer.inputs[0], layer.op, layer.attrs
    if op.expand and x.rank > 4:
        return True
    if op is ops.GroupNorm:
        return attrs["groups"] != x.shape[1] or x.rank < 3
    if op is ops.Resize:
        return not _is_native_resize(x, **attrs)
    return op is ops.SpaceToDepth and not attrs["blocks_first"]


def _decomposed(layer: Node, build: Builder) -> Replacement:
    x, op, attrs = layer.inputs[0], layer.op, layer.attrs
    if _needs_expansion(layer):
        return expand(layer, build)
    BarracudaNet.check_shape(x.shape)
    if x.rank == 3:
        return windows.as_2d(layer, build)
    if x.rank != 4:
        raise UnsupportedError(f"Barracuda has no {x.rank - 2}-D {op}")
    if attrs.get("group", 1) > 1:
        outputs, inputs = layer.inputs[1].shape[:2]
        if op is ops.ConvTranspose or inputs != 1:
            return windows.groups_apart(layer, build)
        if outputs != attrs["group"]:
            return windows.multiplied_depthwise(layer, build)
    if op is ops.ConvTranspose and len(set(attrs["strides"])) > 1:  # it miscomputes these
        return windows.with_unit_strides(layer, build)
    if op not in (ops.Conv, ops.MaxPool, ops.AveragePool):
        return None
    if isinstance(pads := attrs["pads"], str):
        # The runtime's own "same" takes the height's padding from the width.
        static(x.shape[2:], 'the size of an image with strided "same" padding')
        raise UnsupportedError(f"Barracuda miscomputes {pads} padding")
    if windows.is_dilated_pool(layer):
        return windows.pool_by_taps(layer, build)
    return None if _can_pad_itself(layer) else windows.pads_apart(layer, build)


def _pad_field(pads: ops.Pads) -> tuple[int, ...]:
    (top, bottom), (left, right) = pads
    return static((left, top, right, bottom), "the padding")


def _kernel(weight: Value, dilations: Steps) -> Tensor:
    """(height, width, inputs, outputs), with zeros between the taps for a dilation."""
    kernel = dataset_of(weight).transpose(2, 3, 1, 0)
    if (extents := ops.extents(kernel.shape[:2], dilations)) == kernel.shape[:2]:
        return kernel
    shape = (*extents, *kernel.shape[2:])
    if prod(shape) > MAX_MADE_ELEMENTS:
        raise UnsupportedError(
            f"Barracuda needs {prod(shape):,} numbers for its dilated kernel; "
            f"the limit is {MAX_MADE_ELEMENTS:,}"
        )

    def spread() -> Tensor:
        array = np.zeros(shape, FLOAT32)
        array[:: dilations[0], :: dilations[1]] = kernel.numpy()
        return Strided(array)

    return Deferred(shape, FLOAT32, spread)


def _vector(value: Value) -> Tensor:
    return dataset_of(value, 1, 1, 1, dataset_of(value).size)


def _conv(
    net: BarracudaNet, x: Value, shape: Shape, weight: Value, bias: Value, **attrs: Any
) -> Value:
    kind = "Conv2D" if attrs["group"] == 1 else "DepthwiseConv2D"
    datasets = [_kernel(weight, attrs["dilations"]), _vector(bias)]
    pad = _pad_field(attrs["pads"])
    return net.layer(kind, [x], shape, datasets, stride=attrs["strides"][::-1], pad=pad)


def _conv_transpose(
    net: BarracudaNet, x: Value, shape: Shape, weight: Value, bias: Value, **attrs: Any
) -> Value:
    """It cannot pad unevenly, so it makes the full result and a slice crops that."""
    datasets = [_kernel(weight, attrs["dilations"]), _vector(bias)]
    if isinstance(attrs["pads"], str) or any(before < 0 for before, _ in attrs["pads"]):
        raise UnsupportedError("Barracuda cannot extend a transposed convolution at its start")
    extras = [max(-after, 0) for _, after in attrs["pads"]]
    full = [n + before + max(after, 0) for n, (before, after) in zip(shape[1:3], attrs["pads"])]
    fields = {"stride": attrs["strides"], "pad": (0,) * 4, "pool": tuple(extras[::-1])}
    y = net.layer("Conv2DTrans", [x], (shape[0], *full, shape[3]), datasets, **fields)
    spans = {axis: (start, start + shape[axis]) for axis, (start, _) in enumerate(attrs["pads"], 1)}
    return y if y.shape == shape else sliced(net, y, spans)


def _pool(kind: str) -> Callable[..., Value]:
    def lower(net: BarracudaNet, x: Value, shape: Shape, kernel: Steps, **attrs: Any) -> Value:
        pad = _pad_field(attrs["pads"])
        return net.layer(
            kind, [x], shape, pool=kernel[::-1], stride=attrs["strides"][::-1], pad=pad
        )

    return lower


def _resize(
    net: BarracudaNet, x: Value, shape: Shape, sizes: Shape, sampling: Sampling, scales: Any
) -> Value:
    factors = tuple(map(ops.whole_factor, x.shape[1:3], sizes))
    mode = 1 if sampling.mode == "linear" else -1
    if all(factors):
        return net.layer("Upsample2D", [x], shape, pool=factors[::-1], axis=mode)
    return net.layer("Resample2D", [x], shape, pool=static(sizes, "the new size")[::-1], axis=mode)


_LAYERS: dict[Op, Callable[..., Value]] = {
    ops.Conv: _conv,
    ops.ConvTranspose: _conv_transpose,
    ops.MaxPool: _pool("MaxPool2D"),
    ops.AveragePool: _pool("AvgPool2D"),
    ops.GlobalPool: lambda net, x, shape, kind: net.layer(
        "GlobalMaxPool2D" if kind == "max" else "GlobalAvgPool2D", [x], shape
    ),
    ops.Resize: _resize,
    ops.GroupNorm: lambda net, x, shape, scale, shift, groups, epsilon: net.layer(
        "Normalization", [x], shape, [_vector(scale), _vector(shift)], beta=epsilon
    ),
    ops.DepthToSpace: lambda net, x, shape, block, blocks_first: net.layer(
        "DepthToSpace", [x], shape, pool=(block, block), axis=int(not blocks_first)
    ),
    ops.SpaceToDepth: lambda net, x, shape, block, blocks_first: net.layer(
        "SpaceToDepth", [x], shape, pool=(block, block)
    ),
}

lower_channels_last(LOWERINGS, _LAYERS, _decomposed)
