"""Normalisation layers."""

from __future__ import annotations

import numpy as np

from nnconv import ops
from nnconv.formats.onnx.lower.emitter import Emitter, decomposes, expands_if, lowers
from nnconv.formats.onnx.lower.rules.weighted import unless_zero
from nnconv.ir import Node, Value
from nnconv.rewrite import Replacement
from nnconv.sizes import product, static


@expands_if(ops.BatchNorm)
def is_off_the_channels(norm: Node) -> bool:
    return norm.attrs["axis"] != 1


@lowers(ops.BatchNorm)
def batchnorm(out: Emitter, node: Node, x: Value, scale: Value, shift: Value, axis: int) -> Value:
    channels = static(scale.shape, "the number of channels")
    mean, variance = (out.array(np.full(channels, n), x.dtype) for n in (0, 1))
    return out.node("BatchNormalization", x, scale, shift, mean, variance, epsilon=0.0)


@lowers(ops.LayerNorm, since=17)
def layer_norm(
    out: Emitter, node: Node, x: Value, scale: Value, shift: Value, epsilon: float
) -> Value:
    return out.node("LayerNormalization", x, scale, unless_zero(shift), epsilon=float(epsilon))


@lowers(ops.RMSNorm, since=23)
def rms_norm(out: Emitter, node: Node, x: Value, scale: Value, epsilon: float) -> Value:
    return out.node("RMSNormalization", x, scale, epsilon=float(epsilon))


@decomposes(ops.GroupNorm)
def groups_as_instances(norm: Node, build: ops.Builder) -> Replacement:
    (x, scale, shift), groups = norm.inputs, norm.attrs["groups"]
    if x.rank > 2 and scale.shape == (groups,):
        return None
    rows = build.reshape(x, (x.shape[0], groups, product(x.shape[1:]) // groups))
    y = build.like(norm, rows, *[build.full([groups], n, x.dtype) for n in (1, 0)])
    return build.BatchNorm(build.reshape(y, x.shape), scale, shift, axis=1)


@lowers(ops.GroupNorm)
def instance_norm(out: Emitter, node: Node, *operands: Value, groups: int, epsilon: float) -> Value:
    return out.node("InstanceNormalization", *operands, epsilon=float(epsilon))
