"""Layers on images. Each is wrapped in transposes, which the layout pass then cancels."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.barracuda.lower.lowering import lowers, respells
from nnconv.formats.barracuda.lower.net import Net, check_filled, dataset_of
from nnconv.formats.barracuda.lower.rules.compositions import composition, explicit_pads
from nnconv.formats.barracuda.lower.rules.linear import apply_fused
from nnconv.formats.barracuda.lower.rules.movement import sliced
from nnconv.ir import FLOAT32, Node, Op, Shape, Trait, Type, Value
from nnconv.ir.sizes import static
from nnconv.ops import Builder, Padding, Sampling, Step, Steps
from nnconv.passes.general.legalize import expand
from nnconv.rewrite import Replacement
from nnconv.tensor import Deferred, Strided, Tensor


def _recorded(*operands: Value, layer: Step, activation: Step | None, shape: Shape) -> Type:
    return Type(operands[0].dtype, shape)


ChannelsLast = Op("ChannelsLast", infer=_recorded, data_operands=1)
"""An image op, perhaps with an activation, on (N, H, W, C)."""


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


@respells(Trait.IMAGE, ops.GroupNorm, ops.Activated)
def channels_last(node: Node, build: Builder) -> Replacement:
    x, *parameters = node.inputs
    layer, activation = Step(node.op, node.attrs), None
    if node.op is ops.Activated:
        layer, activation = node.attrs["layer"], node.attrs["activation"]
    op = layer.op
    if op is ops.Dense:
        return None
    if op not in _LOWERINGS or (
        op is ops.GroupNorm and (layer.attrs["groups"] != x.shape[1] or x.rank < 3)
    ):
        return expand(node, build)
    if op.expand and (x.rank > 4 or (op is ops.Resize and not _is_native_resize(x, **layer.attrs))):
        return expand(node, build)
    if op is ops.SpaceToDepth and not layer.attrs["blocks_first"]:
        return expand(node, build)
    if compose := composition(layer, x, *parameters):
        y = compose(build, layer, x, *parameters)
        return build.emit(activation.op, [y], activation.attrs) if activation else y
    batch, channels, *space = node.output.shape
    attrs = {"layer": layer, "activation": activation, "shape": (batch, *space, channels)}
    (y,) = build.emit(ChannelsLast, [build.move_axis(x, 1, -1), *parameters], attrs)
    return build.move_axis(y, -1, 1)


def _pad_field(pads: Padding, x: Value) -> tuple[int, ...]:
    (top, bottom), (left, right) = explicit_pads(pads, x.shape[1:3])
    return static((left, top, right, bottom), "the padding")


def _kernel(weight: Value, dilations: Steps) -> Tensor:
    """(height, width, inputs, outputs), with zeros between the taps for a dilation."""
    kernel = dataset_of(weight).transpose(2, 3, 1, 0)
    if (extents := ops.extents(kernel.shape[:2], dilations)) == kernel.shape[:2]:
        return kernel
    shape = (*extents, *kernel.shape[2:])
    check_filled(prod(shape), "its dilated kernel")

    def spread() -> Tensor:
        array = np.zeros(shape, FLOAT32)
        array[:: dilations[0], :: dilations[1]] = kernel.numpy()
        return Strided(array)

    return Deferred(shape, FLOAT32, spread)


def _vector(value: Value) -> Tensor:
    return dataset_of(value, 1, 1, 1, dataset_of(value).size)


def _conv(net: Net, x: Value, shape: Shape, weight: Value, bias: Value, **attrs: Any) -> Value:
    kind = "Conv2D" if attrs["group"] == 1 else "DepthwiseConv2D"
    datasets = [_kernel(weight, attrs["dilations"]), _vector(bias)]
    pad = _pad_field(attrs["pads"], x)
    return net.layer(kind, [x], shape, datasets, stride=attrs["strides"][::-1], pad=pad)


def _conv_transpose(
    net: Net, x: Value, shape: Shape, weight: Value, bias: Value, **attrs: Any
) -> Value:
    """It cannot pad unevenly, so it makes the full result and `_cropped` cuts that."""
    datasets = [_kernel(weight, attrs["dilations"]), _vector(bias)]
    if isinstance(attrs["pads"], str) or any(before < 0 for before, _ in attrs["pads"]):
        raise UnsupportedError("Barracuda cannot extend a transposed convolution at its start")
    extras = [max(-after, 0) for _, after in attrs["pads"]]
    full = [n + before + max(after, 0) for n, (before, after) in zip(shape[1:3], attrs["pads"])]
    fields = {"stride": attrs["strides"], "pad": (0,) * 4, "pool": tuple(extras[::-1])}
    return net.layer("Conv2DTrans", [x], (shape[0], *full, shape[3]), datasets, **fields)


def _cropped(net: Net, y: Value, shape: Shape, pads: ops.Pads) -> Value:
    if y.shape == shape:
        return y
    spans = {axis: (pads[axis - 1][0], pads[axis - 1][0] + shape[axis]) for axis in (1, 2)}
    return sliced(net, y, spans)


def _pool(kind: str) -> Callable[..., Value]:
    def lower(net: Net, x: Value, shape: Shape, kernel: Steps, **attrs: Any) -> Value:
        pad = _pad_field(attrs["pads"], x)
        return net.layer(
            kind, [x], shape, pool=kernel[::-1], stride=attrs["strides"][::-1], pad=pad
        )

    return lower


def _resize(
    net: Net, x: Value, shape: Shape, sizes: Shape, sampling: Sampling, scales: Any
) -> Value:
    factors = tuple(map(ops.whole_factor, x.shape[1:3], sizes))
    mode = 1 if sampling.mode == "linear" else -1
    if all(factors):
        return net.layer("Upsample2D", [x], shape, pool=factors[::-1], axis=mode)
    return net.layer("Resample2D", [x], shape, pool=static(sizes, "the new size")[::-1], axis=mode)


_LOWERINGS: dict[Op, Callable[..., Value]] = {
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


@lowers(ChannelsLast)
def image_layer(
    net: Net,
    node: Node,
    x: Value,
    *parameters: Value,
    layer: Step,
    activation: Step | None,
    shape: Shape,
) -> Value:
    y = _LOWERINGS[layer.op](net, net.tensor(x, x.shape), shape, *parameters, **layer.attrs)
    y = apply_fused(net, y, activation) if activation else y
    return _cropped(net, y, shape, layer.attrs["pads"]) if layer.op is ops.ConvTranspose else y
