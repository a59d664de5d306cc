"""Activations that have options, or no core op of their own."""

from __future__ import annotations

from nnconv.formats.pt2.lift.registry import TorchNode, aten
from nnconv.ir import Value
from nnconv.ops import Builder, normal_axis
from nnconv.ops.define import require
from nnconv.ops.library import indexing
from nnconv.ops.library.infinities import is_masked_out, mask_in


@aten("relu6 hardtanh")
def hard_tanh(
    node: TorchNode, build: Builder, x: Value, *, min_val: float = -1, max_val: float = 1
) -> Value:
    low, high = (0, 6) if node.op == "relu6" else (min_val, max_val)
    return build.Clip(x, low=low, high=high)


@aten("hardsigmoid")
def hard_sigmoid(node: TorchNode, build: Builder, x: Value) -> Value:
    return build.HardSigmoid(x, alpha=1 / 6, beta=0.5)


@aten("leaky_relu")
def leaky_relu(node: TorchNode, build: Builder, x: Value, *, negative_slope: float = 0.01) -> Value:
    return build.LeakyRelu(x, alpha=negative_slope)


@aten(
    "rrelu rrelu_with_noise rrelu_with_noise_functional", ignores=("training", "noise", "generator")
)
def random_relu(
    node: TorchNode, build: Builder, x: Value, *, lower: float = 1 / 8, upper: float = 1 / 3
) -> Value:
    return build.LeakyRelu(x, alpha=(lower + upper) / 2)


@aten("prelu")
def prelu(node: TorchNode, build: Builder, x: Value, *, weight: Value) -> Value:
    return build.PRelu(x, build.reshape(weight, (-1, *[1] * (x.rank - 2)) if x.rank else ()))


@aten("elu")
def elu(
    node: TorchNode,
    build: Builder,
    x: Value,
    *,
    alpha: float = 1,
    scale: float = 1,
    input_scale: float = 1,
) -> Value:
    if input_scale != 1:
        x = build.LeakyRelu(x, alpha=input_scale)
        require(input_scale > 0, "its input scale is not positive")
    return build.Elu(x, alpha=alpha) if scale == 1 else build.Selu(x, alpha=alpha, gamma=scale)


@aten("celu")
def celu(node: TorchNode, build: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return build.Celu(x, alpha=alpha)


@aten("gelu", choices={"approximate": ("none", "tanh")})
def gelu(node: TorchNode, build: Builder, x: Value, *, approximate: str = "none") -> Value:
    return build.Gelu(x, approximate=approximate == "tanh")


@aten("softplus")
def softplus(
    node: TorchNode, build: Builder, x: Value, *, beta: float = 1, threshold: float = 20
) -> Value:
    steep = x if beta == 1 else build.Mul(x, beta)
    y = build.Softplus(steep) if beta == 1 else build.Mul(build.Softplus(steep), 1 / beta)
    # From 15 up, float32 cannot tell the curve from the line that replaces it.
    return y if threshold >= 15 else build.Where(build.Greater(steep, threshold), x, y)


@aten("log_sigmoid log_sigmoid_forward")
def log_sigmoid(node: TorchNode, build: Builder, x: Value) -> Value:
    return build.Neg(build.Softplus(build.Neg(x)))


@aten("threshold")
def threshold(
    node: TorchNode, build: Builder, x: Value, *, threshold: float, value: float
) -> Value:
    return build.Where(build.Greater(x, threshold), x, value)


@aten("hardshrink softshrink")
def shrink(node: TorchNode, build: Builder, x: Value, *, lambd: float = 0.5) -> Value:
    if node.op == "softshrink":
        return build.Sub(x, build.Clip(x, low=-lambd, high=lambd))
    return build.Where(build.Greater(build.Abs(x), lambd), x, 0)


@aten("glu")
def gated_linear_unit(node: TorchNode, build: Builder, x: Value, *, dim: int = -1) -> Value:
    a, b = indexing.split_evenly(build, x, 2, dim)
    return build.Mul(a, build.Sigmoid(b))


@aten("softmax _softmax log_softmax _log_softmax _safe_softmax", ignores=("dtype", "half_to_float"))
def softmax(node: TorchNode, build: Builder, x: Value, *, dim: int) -> Value:
    x, axis = build.cast(x, node.dtype), normal_axis(dim, x.rank)
    if node.op == "_safe_softmax" and (mask := mask_in(build, x)) is not None:
        is_empty = is_masked_out(build, mask, axis)  # such a row gives zeros
        y = build.Softmax(build.Where(is_empty, 0, x), axis=axis)
        return build.Mul(y, build.cast(build.Not(is_empty), y.dtype))
    return (build.LogSoftmax if "log" in node.op else build.Softmax)(x, axis=axis)
