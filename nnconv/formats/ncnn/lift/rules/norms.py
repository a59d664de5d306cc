"""Norms and reductions."""

from __future__ import annotations

import numpy as np

from nnconv import ops
from nnconv.formats.ncnn.file.vocabulary import UNSET
from nnconv.formats.ncnn.lift.registry import NcnnNode, blob_rank, core_axis, exact, lifts
from nnconv.formats.ncnn.lift.rules.windows import bias_of
from nnconv.ir import Value
from nnconv.ir.types import same_size
from nnconv.ops import Builder
from nnconv.sizes import fixed, is_static, product

# What is done to the elements, how they are combined, and what is done to the result.
_REDUCTIONS = {
    0: ("", "sum", ""),
    1: ("Abs", "sum", ""),
    2: ("Square", "sum", ""),
    3: ("", "mean", ""),
    4: ("", "max", ""),
    5: ("", "min", ""),
    6: ("", "prod", ""),
    7: ("Abs", "sum", ""),
    8: ("Square", "sum", "Sqrt"),
    9: ("", "sum", "Log"),
    10: ("Exp", "sum", "Log"),
}


@lifts("BatchNorm")
def batch_norm(layer: NcnnNode, build: Builder, x: Value) -> Value:
    gamma, mean, variance, beta = (layer.weight(role, layer(0)).numpy() for role in layer.arrays)
    deviation = np.sqrt(variance + np.float32(layer.number(1)))
    deviation[deviation == 0] = 1e-4
    return build.BatchNorm(x, gamma / deviation, beta - gamma * mean / deviation, axis=1)


@lifts("Scale")
def scale(layer: NcnnNode, build: Builder, x: Value, factors: Value | None = None) -> Value:
    if factors is None:
        layer.read.add(1)
        layer.stays = x.op not in (ops.Conv, ops.ConvTranspose, ops.Dense, ops.BatchNorm)
        return build.BatchNorm(x, layer.weight("scale"), bias_of(layer, layer(0)), axis=1)
    exact(layer(0) == UNSET, "it has both weights and a second input")
    layer.stays = True
    blob_rank(factors, 1)
    return build.Mul(x, build.unsqueeze(factors, range(2, x.rank)))


@lifts("Bias")
def bias(layer: NcnnNode, build: Builder, x: Value) -> Value:
    blob_rank(x, 3, 4)
    layer.stays = x.op not in (ops.Conv, ops.ConvTranspose, ops.BatchNorm)
    layer.read.add(0)
    return build.Add(x, layer.per_channel("bias", x))


def _affine(layer: NcnnNode, build: Builder, role: str, size: int) -> Value:
    if role in layer.arrays:
        return build.constant(layer.weight(role))
    return build.full([size], 1 if role == "gamma" else 0)


@lifts("InstanceNorm", "GroupNorm", stays=True)
def group_norm(layer: NcnnNode, build: Builder, x: Value) -> Value:
    if layer.kind == "GroupNorm":
        exact(layer(1), "it does not give its number of channels")
        groups, channels, epsilon = layer(0, 1), layer(1), layer.number(2, 1e-3)
        layer.read.add(3)
    else:
        blob_rank(x, 3)
        groups = channels = layer(0) or fixed(x.shape[1], "the number of channels")
        epsilon = layer.number(1, 1e-3)
        layer.read.add(2)
    gamma, beta = (_affine(layer, build, role, channels) for role in ("gamma", "beta"))
    return build.GroupNorm(x, gamma, beta, groups=groups, epsilon=epsilon)


@lifts("LayerNorm", "RMSNorm")
def layer_norm(layer: NcnnNode, build: Builder, x: Value) -> Value:
    """It covers as many inner axes as make up its size, but never the channels."""
    layer.read.add(2)
    most = max(x.rank - 2, 1)
    count = next((n for n in range(1, most) if product(x.shape[-n:]) == layer(0)), most)
    sizes = x.shape[-count:]
    exact(count == 1 or is_static(sizes), "the axes that it covers depend on a free size")
    if layer.arrays:
        same_size(product(sizes), layer(0), "the sizes of its input and of its weights")
    layer.stays = count > 1 or not is_static(sizes)
    shape = sizes if count > 1 and is_static(sizes) else (layer(0),)
    gamma, beta = (
        build.constant(layer.weight(role, *shape)) if role in layer.arrays else None
        for role in ("gamma", "beta")
    )
    epsilon, centred = layer.number(1, 1e-3), layer.kind == "LayerNorm"
    return ops.normalize(build, x, range(-count, 0), epsilon, gamma, beta, centred)


@lifts("Normalize", stays=True)
def normalize(layer: NcnnNode, build: Builder, x: Value) -> Value:
    across_space, across_channels, epsilon = layer(0), layer(4, 1), layer.number(2, 1e-4)
    exact(across_space or across_channels, "it normalises across nothing")
    blob_rank(x, *((1, 2, 3) if across_space and layer(1) else (3,)))
    axes = range(1 if across_channels or x.rank < 4 else 2, x.rank if across_space else 2)
    if layer(9) == 0:
        y = build.Div(x, build.Sqrt(build.Add(build.reduce("sum", build.Square(x), axes), epsilon)))
    else:
        y = build.L2Normalize(x, axes=tuple(axes), epsilon={1: epsilon**2, 2: epsilon}[layer(9)])
    layer.read.add(3)
    if layer(1):
        return build.Mul(y, layer.weight("scale").slice(0, range(1)))
    return build.Mul(y, layer.per_channel("scale", x))


@lifts("LRN", stays=True)
def local_response(layer: NcnnNode, build: Builder, x: Value) -> Value:
    blob_rank(x, 3)
    exact(layer(1, 5) % 2, "its size is even")
    alpha, beta, offset = layer.number(2, 1.0), layer.number(3, 0.75), layer.number(4, 1.0)
    return build.LRN(x, size=layer(1, 5), alpha=alpha, beta=beta, bias=offset)


@lifts("Reduction")
def reduction(layer: NcnnNode, build: Builder, x: Value) -> Value:
    before, kind, after = _REDUCTIONS[layer(0)]
    listed, factor = layer.integers(3), layer.number(2, 1.0)
    layer.read.add(5)
    axes = range(1, x.rank) if layer(1, 1) else [core_axis(axis, x) for axis in listed]
    exact(axes, "it has no axes")
    layer.stays = bool(before or after) or factor != 1 or not is_static(x.shape)
    y = build.reduce(kind, getattr(build, before)(x) if before else x, axes, bool(layer(4)))
    y = getattr(build, after)(y) if after else y
    y = y if y.rank > 1 else build.unsqueeze(y, [1])
    return y if factor == 1 else build.Mul(y, factor)


@lifts("CumulativeSum", stays=True)
def cumulative_sum(layer: NcnnNode, build: Builder, x: Value) -> Value:
    blob_rank(x, 1, 2, 3)
    return build.CumSum(x, axis=core_axis(layer(0), x))
