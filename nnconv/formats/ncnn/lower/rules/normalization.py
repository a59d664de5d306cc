"""Normalisation layers."""

from __future__ import annotations

import numpy as np

from nnconv import ops
from nnconv.formats.backend.decompositions import has_computed_parameters
from nnconv.formats.backend.frames import fit, framed
from nnconv.formats.ncnn.lower.net import Net, Weight, expands_if, lowers, weight_of
from nnconv.ir import FLOAT32, Node, Value
from nnconv.sizes import product
from nnconv.tensor import Strided


@expands_if(ops.BatchNorm)
def is_inner_or_computed(norm: Node) -> bool:
    """ncnn's layer works along a blob's outermost axis only."""
    is_inner = any(size != 1 for size in norm.inputs[0].shape[: norm.attrs["axis"]])
    return is_inner or has_computed_parameters(norm)


def _channels_outermost(net: Net, x: Value, axis: int) -> Value:
    shape, held = x.shape[axis:], net.held(x)
    return net.blob(
        x, held if held and held[0] == shape[0] else framed(shape, fit(shape, alone=[0]))
    )


@lowers(ops.BatchNorm)
def batchnorm(net: Net, node: Node, x: Value, scale: Value, shift: Value, axis: int) -> Value:
    slopes = weight_of(scale)
    channels = slopes.tensor.size
    mean, variance = (Weight(Strided(np.full(channels, n, FLOAT32))) for n in (0, 1))
    weights = [slopes, mean, variance, weight_of(shift)]
    return net.layer(
        "BatchNorm", [_channels_outermost(net, x, axis)], params={0: channels}, weights=weights
    )


@expands_if(ops.LayerNorm, ops.RMSNorm, ops.GroupNorm)
def is_batch_or_computed(norm: Node) -> bool:
    is_batch = norm.op is ops.GroupNorm and norm.inputs[0].shape[0] != 1
    return is_batch or has_computed_parameters(norm)


@lowers(ops.LayerNorm, ops.RMSNorm)
def row_norm(net: Net, node: Node, x: Value, *parameters: Value, epsilon: float) -> Value:
    weights = list(map(weight_of, parameters))
    width, held = weights[0].tensor.size, net.held(x)
    if not held or held[-1] != width or len(held) > 3:  # old runtimes skip a 4-D blob
        held = (product(x.shape[:-1]), width)
    params = {0: width, 1: float(epsilon), 2: 1}
    return net.layer(node.op.name, [net.blob(x, held)], params=params, weights=weights)


@lowers(ops.GroupNorm)
def group_norm(
    net: Net, node: Node, x: Value, *parameters: Value, groups: int, epsilon: float
) -> Value:
    weights = list(map(weight_of, parameters))
    channels = weights[0].tensor.size
    params = {0: groups, 1: channels, 2: float(epsilon), 3: 1}
    return net.layer("GroupNorm", [_channels_outermost(net, x, 1)], params=params, weights=weights)


@expands_if(ops.L2Normalize)
def is_inner_l2_norm(norm: Node) -> bool:
    """ncnn's layer works over the outermost axis of an image."""
    shape, axes = norm.output.shape, norm.attrs["axes"]
    return len(axes) != 1 or product(shape[: axes[0]]) != 1


@lowers(ops.L2Normalize)
def l2_norm(net: Net, node: Node, x: Value, axes: tuple[int, ...], epsilon: float) -> Value:
    channels, *space = x.shape[axes[0] :]
    is_vector = product(space) == 1
    shape = (channels,) if is_vector else (channels, product(space[:-1]), space[-1])
    params = {0: int(is_vector), 1: 1, 2: float(epsilon), 3: 1, 4: 1, 9: 2}
    one = Weight(Strided(np.ones(1, FLOAT32)))
    return net.layer("Normalize", [net.blob(x, shape)], params=params, weights=[one])
