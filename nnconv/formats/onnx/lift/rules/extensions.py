"""Ops from outside the standard set: ONNX-ML, early experiments and onnxruntime's fusions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.frontend.lifter import run_rule
from nnconv.formats.onnx.lift.registry import OP_RULES, OnnxNode, onnx_op
from nnconv.formats.onnx.lift.rules import linear, windows  # noqa: F401
from nnconv.ir import FLOAT32, INT32, Value
from nnconv.ops import Builder, Steps
from nnconv.ops.define import require
from nnconv.ops.library import activations, algebra, indexing
from nnconv.sizes import at_most


@onnx_op("ai.onnx.ml.ArrayFeatureExtractor", decomposes=True)
def array_features(node: OnnxNode, build: Builder, x: Value, indices: Value) -> Value:
    rows = build.unsqueeze(x, [0]) if x.rank == 1 else x
    return indexing.take(build, rows, build.reshape(indices, [-1]), -1)


@onnx_op("ai.onnx.ml.Scaler", decomposes=True)
def scaler(
    node: OnnxNode, build: Builder, x: Value, *, offset: Sequence[float], scale: Sequence[float]
) -> Value:
    if x.rank > 2 and len(scale) > 1:
        raise UnsupportedError("its input has more than two axes")
    return build.Mul(build.Sub(build.cast(x, FLOAT32), offset), scale)


@onnx_op("ai.onnx.ml.Normalizer", decomposes=True)
def normalizer(node: OnnxNode, build: Builder, x: Value, *, norm: str = "MAX") -> Value:
    x = build.cast(x, FLOAT32)
    if norm == "MAX":
        size = build.reduce("max", x, [-1])
    else:
        size = algebra.vector_norm(build, x, [-1], {"L1": 1, "L2": 2}[norm])
    return build.Div(x, build.Add(size, build.cast(build.Equal(size, 0), FLOAT32)))


@onnx_op("ai.onnx.ml.LinearRegressor", decomposes=True)
def linear_regressor(
    node: OnnxNode,
    build: Builder,
    x: Value,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Value:
    if post_transform != "NONE":
        raise UnsupportedError(f"its transform {post_transform} is not supported")
    rows = build.cast(build.unsqueeze(x, [0]) if x.rank == 1 else x, FLOAT32)
    weight = np.reshape(coefficients, (targets, -1))
    return build.Dense(rows, weight, intercepts or np.zeros(targets))


@onnx_op(
    "ai.onnx.ml.LinearClassifier", ignores=("multi_class", "classlabels_strings"), decomposes=True
)
def linear_classifier(
    node: OnnxNode,
    build: Builder,
    x: Value,
    *,
    coefficients: Sequence[float],
    classlabels_ints: Sequence[int] = (),
    intercepts: Sequence[float] = (),
    post_transform: str = "NONE",
) -> tuple[Value | None, Value]:
    if len(intercepts) < 2:
        raise UnsupportedError("runtimes disagree unless it has an intercept for each class")
    if post_transform not in ("NONE", "SOFTMAX", "LOGISTIC"):
        raise UnsupportedError(f"its transform {post_transform} is not supported")
    scores = linear_regressor(
        node, build, x, coefficients=coefficients, intercepts=intercepts, targets=len(intercepts)
    )
    labels = None
    if node.wanted[0]:
        if not classlabels_ints:
            raise UnsupportedError("its labels are text; --outputs can take its scores alone")
        require(len(classlabels_ints) == len(intercepts), "it needs one label for each class")
        labels = build.squeeze(build.ArgMax(scores, axis=1), [1])
        if list(classlabels_ints) != list(range(len(intercepts))):
            labels = build.Gather(np.array(classlabels_ints, np.int64), labels, axis=0)
    if post_transform == "SOFTMAX":
        return labels, build.Softmax(scores, axis=1)
    return labels, build.Sigmoid(scores) if post_transform == "LOGISTIC" else scores


@onnx_op("ImageScaler", decomposes=True)
def image_scaler(
    node: OnnxNode, build: Builder, x: Value, *, bias: Sequence[float] = (0.0,), scale: float = 1.0
) -> Value:
    return build.Add(build.Mul(x, scale), build.constant(np.reshape(bias, (-1, 1, 1)), x.dtype))


@onnx_op("Crop", decomposes=True)
def crop(node: OnnxNode, build: Builder, x: Value, *, border: Steps, scale: Steps = ()) -> Value:
    left, top, right, bottom = border
    for axis, start, margin in ((2, top, bottom), (3, left, right)):
        stop = start + scale[axis - 2] if scale else x.shape[axis] - margin
        require(
            min(start, margin) >= 0 and not at_most(x.shape[axis] + 1, stop), "it leaves the image"
        )
        x = build.slice(x, axis, start, stop)
    return x


@onnx_op("MeanVarianceNormalization", decomposes=True)
def mean_variance_norm(
    node: OnnxNode,
    build: Builder,
    x: Value,
    *,
    across_channels: int = 0,
    axes: Sequence[int] | None = None,
    epsilon: float = 1e-9,
    normalize_variance: int = 1,
) -> Value:
    """It was an experiment, with other attributes, before opset 9."""
    if axes is None:
        axes = range(x.rank) if across_channels else (0, 2, 3)
    axes = axes or range(x.rank)
    centred = build.Sub(x, build.reduce("mean", x, axes))
    if not normalize_variance:
        return centred
    return build.Div(centred, build.Add(build.Sqrt(algebra.variance(build, x, axes)), epsilon))


@onnx_op("Affine", decomposes=True)
def affine(
    node: OnnxNode, build: Builder, x: Value, *, alpha: float = 1.0, beta: float = 0.0
) -> Value:
    return build.Add(build.Mul(x, alpha), beta)


@onnx_op("Scale", decomposes=True)
def scale_(node: OnnxNode, build: Builder, x: Value, *, scale: float = 1.0) -> Value:
    return build.Mul(x, scale)


@onnx_op("ScaledTanh", "ParametricSoftplus", decomposes=True)
def scaled_activation(
    node: OnnxNode, build: Builder, x: Value, *, alpha: float, beta: float
) -> Value:
    activation = build.Tanh if node.op_type == "ScaledTanh" else build.Softplus
    return build.Mul(activation(build.Mul(x, beta)), alpha)


def _as_op(op_type: str, node: OnnxNode, build: Builder, *inputs: Value | None) -> Value:
    """What a standard op gives with those of the node's attributes that it has."""
    OP_RULES[op_type].check_types(node.attributes)
    return run_rule(OP_RULES[op_type], node, build, inputs, node.attributes)[0]


def _activated(build: Builder, x: Value, name: str, parameters: Sequence[float]) -> Value:
    keys = {"LeakyRelu": ["alpha"], "HardSigmoid": ["alpha", "beta"], "Clip": ["low", "high"]}
    if name not in (*keys, "", "Relu", "Sigmoid", "Tanh", "Softplus", "Softsign"):
        raise UnsupportedError(f"its activation {name!r} is not supported")
    attributes = {key: parameters[i] for i, key in enumerate(keys.get(name, ()))}
    return getattr(build, name)(x, **attributes) if name else x


@onnx_op(
    "com.microsoft.FusedConv", ignores=(*OP_RULES["Conv"].options, "kernel_shape"), decomposes=True
)
def fused_conv(
    node: OnnxNode,
    build: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    added: Value | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
) -> Value:
    y = _as_op("Conv", node, build, x, weight, bias)
    return _activated(
        build, y if added is None else build.Add(y, added), activation, activation_params
    )


@onnx_op("com.microsoft.FusedGemm", ignores=OP_RULES["Gemm"].options, decomposes=True)
def fused_gemm(
    node: OnnxNode,
    build: Builder,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
) -> Value:
    y = _as_op("Gemm", node, build, a, b, c)
    parameters = [n for n in (activation_alpha, activation_beta) if n is not None]
    return _activated(build, y, activation, parameters)


@onnx_op("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul", decomposes=True)
def fused_matmul(
    node: OnnxNode,
    build: Builder,
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(x: Value, swaps: int, moves_batch: int) -> Value:
        x = build.move_axis(x, 0, -2) if moves_batch else x
        return build.move_axis(x, -1, -2) if swaps and x.rank > 1 else x

    y = algebra.matmul(build, arranged(a, transA, transBatchA), arranged(b, transB, transBatchB))
    return y if alpha == 1 else build.Mul(y, alpha)


@onnx_op("com.microsoft.BiasGelu", "com.microsoft.FastGelu", decomposes=True)
def bias_gelu(node: OnnxNode, build: Builder, x: Value, bias: Value | None = None) -> Value:
    return build.Gelu(
        x if bias is None else build.Add(x, bias), approximate=node.op_type == "FastGelu"
    )


@onnx_op("com.microsoft.QuickGelu", decomposes=True)
def quick_gelu(node: OnnxNode, build: Builder, x: Value, *, alpha: float = 1.702) -> Value:
    return activations.swish(build, x, alpha)


@onnx_op("SimplifiedLayerNormalization", ignores=("stash_type",), decomposes=True)
def simplified_layer_norm(
    node: OnnxNode, build: Builder, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5
) -> Value:
    axes = range(ops.normal_axis(axis, x.rank), x.rank)
    return ops.normalize(build, x, axes, epsilon, scale, centred=False)


@onnx_op("com.microsoft.EmbedLayerNormalization", ignores=("mask_index_type",), decomposes=True)
def embed_layer_norm(
    node: OnnxNode,
    build: Builder,
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    scale: Value,
    shift: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value | None]:
    """Its second result is the number of tokens that the mask keeps."""
    if position_ids is None:
        places = build.slice(positions, 0, 0, ids.shape[1])
    else:
        places = build.Gather(positions, position_ids, axis=0)
    total = build.Add(build.Gather(words, ids, axis=0), places)
    if segments is not None and segment_ids is not None:
        total = build.Add(total, build.Gather(segments, segment_ids, axis=0))
    lengths = mask and build.reduce("sum", build.cast(build.Equal(mask, 1), INT32), [1], keep=False)
    return [ops.normalize(build, total, [-1], epsilon, scale, shift), lengths, total]


@onnx_op(
    "com.microsoft.SkipLayerNormalization",
    "com.microsoft.SkipSimplifiedLayerNormalization",
    decomposes=True,
)
def skip_layer_norm(
    node: OnnxNode,
    build: Builder,
    x: Value,
    skip: Value,
    scale: Value,
    *rest: Value | None,
    epsilon: float = 1e-12,
) -> list[Value | None]:
    is_centred = node.op_type == "SkipLayerNormalization"
    shift, bias = (*([] if is_centred else [None]), *rest, None, None)[:2]
    total = build.Add(x if bias is None else build.Add(x, bias), skip)
    return [ops.normalize(build, total, [-1], epsilon, scale, shift, is_centred), None, None, total]
