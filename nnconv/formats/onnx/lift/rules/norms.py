"""Normalisation."""

from __future__ import annotations

import numpy as np

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.onnx.lift.registry import OnnxNode, onnx_op
from nnconv.ir import Value
from nnconv.ops import Builder
from nnconv.ops.define import require
from nnconv.ops.library import algebra, norms
from nnconv.sizes import fixed


@onnx_op("BatchNormalization", ignores=("momentum", "is_test", "spatial"))
def batch_norm(
    node: OnnxNode,
    build: Builder,
    x: Value,
    *parameters: Value,
    epsilon: float = 1e-5,
    training_mode: int = 0,
) -> Value:
    if training_mode or len(node.wanted) > 1:
        raise UnsupportedError("it is in training mode; export the model in evaluation mode")
    return norms.batch_norm(build, x, parameters, epsilon)


@onnx_op("InstanceNormalization", "GroupNormalization", ignores=("stash_type",))
def group_norm(
    node: OnnxNode,
    build: Builder,
    x: Value,
    scale: Value,
    shift: Value,
    *,
    epsilon: float = 1e-5,
    num_groups: int | None = None,
) -> Value:
    channels = fixed(x.shape[1] if num_groups else scale.shape[0], "the number of channels")
    groups = num_groups or channels

    def per_channel(parameter: Value) -> Value:
        if parameter.shape == (channels,):
            return parameter
        # Opset 18 gives one for each group.
        grouped = build.broadcast_to(build.unsqueeze(parameter, [1]), (groups, channels // groups))
        return build.reshape(grouped, [channels])

    return build.GroupNorm(
        x, per_channel(scale), per_channel(shift), groups=groups, epsilon=epsilon
    )


@onnx_op("LayerNormalization", "RMSNormalization", ignores=("stash_type",))
def layer_norm(
    node: OnnxNode,
    build: Builder,
    x: Value,
    scale: Value,
    shift: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
) -> list[Value]:
    if scale.dtype != x.dtype or any(node.wanted[1:]):
        node.keep_in_onnx()  # its results may differ from x in element type
    axes = range(ops.normal_axis(axis, x.rank), x.rank)
    is_centred = node.op_type == "LayerNormalization"
    y = ops.normalize(build, x, axes, epsilon, scale, shift, is_centred)
    if not any(node.wanted[1:]):
        return [y]
    variance = algebra.variance(build, x, axes)
    return [y, build.reduce("mean", x, axes), build.Rsqrt(build.Add(variance, epsilon))]


@onnx_op("LRN")
def local_response(
    node: OnnxNode,
    build: Builder,
    x: Value,
    *,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    bias: float = 1.0,
) -> Value:
    node.keep_in_onnx()
    require(x.dtype.kind == "f", "it works on integers")
    return build.LRN(x, size=size, alpha=alpha, beta=beta, bias=bias)


@onnx_op("LpNormalization")
def lp_normalization(
    node: OnnxNode, build: Builder, x: Value, *, axis: int = -1, p: int = 2
) -> Value:
    node.keep_in_onnx()
    require(p in (1, 2), "its p must be 1 or 2")
    norm = algebra.vector_norm(build, x, [axis], p)
    return build.Div(x, build.Max(norm, float(np.finfo(np.float32).tiny)))  # zeros stay zeros
