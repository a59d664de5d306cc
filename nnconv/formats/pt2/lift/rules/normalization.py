"""Normalisation."""

from __future__ import annotations

import numpy as np

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.pt2.lift.registry import TorchNode, aten
from nnconv.ir import FLOAT32, Shape, Value
from nnconv.ir.types import broadcast
from nnconv.ops import Builder, normal_axis
from nnconv.ops.library import algebra, norms
from nnconv.sizes import fixed


def _affine(build: Builder, x: Value, weight: Value | None, bias: Value | None) -> list[Value]:
    channels = [fixed(x.shape[1], "the number of channels")]
    return [weight or build.full(channels, 1), bias or build.full(channels, 0)]


@aten("batch_norm native_batch_norm _native_batch_norm_legit", ignores=("momentum",))
@aten("_native_batch_norm_legit_no_training _batch_norm_no_update", ignores=("momentum",))
@aten("_native_batch_norm_legit_functional", ignores=("momentum",))
def batch_norm(
    node: TorchNode,
    build: Builder,
    x: Value,
    *,
    weight: Value | None = None,
    bias: Value | None = None,
    running_mean: Value | None = None,
    running_var: Value | None = None,
    training: bool = False,
    eps: float,
) -> Value:
    affine = _affine(build, x, weight, bias)
    if running_mean is None or running_var is None:
        if x.shape[0] == 1:
            return build.GroupNorm(x, *affine, groups=x.shape[1], epsilon=eps)
        y = ops.standardized(build, x, [0, *range(2, x.rank)], eps)
        return build.BatchNorm(y, *affine, axis=1)
    if training:
        raise UnsupportedError("it is in training mode; export the model after model.eval()")
    return norms.batch_norm(build, x, [*affine, running_mean, running_var], eps)


@aten("instance_norm", ignores=("momentum",))
def instance_norm(
    node: TorchNode,
    build: Builder,
    x: Value,
    *,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    use_input_stats: bool,
    eps: float,
) -> Value:
    affine = _affine(build, x, weight, bias)
    if use_input_stats or running_mean is None or running_var is None:
        return build.GroupNorm(x, *affine, groups=x.shape[1], epsilon=eps)
    return norms.batch_norm(build, x, [*affine, running_mean, running_var], eps)


@aten("group_norm native_group_norm", ignores=("N", "C", "HxW"))
def group_norm(
    node: TorchNode,
    build: Builder,
    x: Value,
    *,
    num_groups: int = 0,
    group: int = 0,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
) -> Value:
    affine = _affine(build, x, weight, bias)
    return build.GroupNorm(x, *affine, groups=num_groups or group, epsilon=eps)


@aten("layer_norm native_layer_norm", ignores=("cudnn_enable",))
def layer_norm(
    node: TorchNode,
    build: Builder,
    x: Value,
    *,
    normalized_shape: Shape,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
) -> Value:
    return ops.normalize(build, x, range(-len(normalized_shape), 0), eps, weight, bias)


@aten("rms_norm _fused_rms_norm")
def rms_norm(
    node: TorchNode,
    build: Builder,
    x: Value,
    *,
    normalized_shape: Shape,
    weight: Value | None = None,
    eps: float | None = None,
) -> Value:
    epsilon = float(np.finfo(FLOAT32).eps) if eps is None else eps
    return ops.normalize(build, x, range(-len(normalized_shape), 0), epsilon, weight, centred=False)


@aten("_weight_norm _weight_norm_interface")
def weight_norm(node: TorchNode, build: Builder, *, v: Value, g: Value, dim: int = 0) -> Value:
    axes = [axis for axis in range(v.rank) if axis != dim]  # so -1 means all, as in PyTorch
    return build.Mul(v, build.Div(g, algebra.vector_norm(build, v, axes, 2)))


@aten("cosine_similarity")
def cosine_similarity(
    node: TorchNode, build: Builder, *, x1: Value, x2: Value, dim: int = 1, eps: float = 1e-8
) -> Value:
    shape = broadcast([x1.shape, x2.shape])
    axes = (normal_axis(dim, len(shape)),)
    units = [
        build.L2Normalize(build.broadcast_to(x, shape), axes=axes, epsilon=eps**2) for x in (x1, x2)
    ]
    return build.reduce("sum", build.Mul(*units), axes, keep=False)
