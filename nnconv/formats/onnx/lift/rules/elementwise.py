"""Arithmetic, logic and activations."""

from __future__ import annotations

from functools import reduce
from math import inf
from typing import Any

import numpy as np

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.frontend.whole_numbers import cast_to, to_whole
from nnconv.formats.onnx.file.proto import pb
from nnconv.formats.onnx.lift.context import known_array
from nnconv.formats.onnx.lift.registry import OnnxNode, onnx_op
from nnconv.ir import BOOL, Value
from nnconv.ir.types import DType
from nnconv.ops import Builder
from nnconv.ops.define import require
from nnconv.ops.library import activations
from nnconv.ops.library.indexing import one_hot

_PLAIN = (
    "Abs Neg Sign Round Sqrt Reciprocal Exp Log Erf Sin Cos Tan Asin Acos Atan Sinh "
    "Cosh Tanh Asinh Acosh Atanh Not Relu Sigmoid Softplus Softsign Mish HardSwish Identity Where "
    "Log1p Expm1"
)
_BINARY = "Add Sub Mul Div Equal Greater Less GreaterOrEqual LessOrEqual And Or Xor Pow"


@onnx_op(*_PLAIN.split())
def plain(node: OnnxNode, build: Builder, *inputs: Value) -> Value:
    return getattr(build, node.op_type)(*inputs)


@onnx_op("Floor", "Ceil")
def whole(node: OnnxNode, build: Builder, x: Value) -> Value:
    return to_whole(build, x, node.op_type)


@onnx_op(*_BINARY.split(), ignores=("broadcast",))
def binary(node: OnnxNode, build: Builder, a: Value, b: Value, *, axis: int | None = None) -> Value:
    if axis is not None:  # before opset 7, where the second operand starts
        b = build.reshape(b, (*b.shape, *[1] * (a.rank - ops.normal_axis(axis, a.rank) - b.rank)))
    if node.op_type in ("And", "Or", "Xor"):
        require(a.dtype == BOOL, f"its operands are {a.dtype}, not booleans")
    if node.op_type != "Pow" or a.dtype == b.dtype:
        return getattr(build, node.op_type)(a, b)
    is_whole = b.dtype.kind != "f" or (b.const is not None and not (b.const.numpy() % 1).any())
    if a.dtype.kind == "f" or is_whole:
        return build.Pow(a, build.cast(b, a.dtype))
    # The result is cut to a whole number, which no rounding on the way may change.
    if a.const is None or b.const is None:
        raise UnsupportedError("it raises integers to a power that may be a fraction")
    double = np.dtype(np.float64)
    return build.cast(build.Pow(build.cast(a, double), build.cast(b, double)), a.dtype)


@onnx_op("Sum", "Mean", "Max", "Min")
def variadic(node: OnnxNode, build: Builder, *inputs: Value) -> Value:
    y = reduce(getattr(build, node.op_type if node.op_type in ("Max", "Min") else "Add"), inputs)
    return build.Div(y, len(inputs)) if node.op_type == "Mean" else y


@onnx_op("Mod")
def remainder(node: OnnxNode, build: Builder, a: Value, b: Value, *, fmod: int = 0) -> Value:
    return build.FMod(a, b) if fmod else build.Mod(a, b)


def _cast(build: Builder, x: Value, dtype: DType) -> Value:
    if any(given.kind not in "fiub" or given.isbuiltin != 1 for given in (x.dtype, dtype)):
        raise UnsupportedError(f"it casts {x.dtype} to {dtype}")
    return cast_to(build, x, dtype)


@onnx_op("Cast", ignores=("saturate", "round_mode"))
def cast(node: OnnxNode, build: Builder, x: Value, *, to: Any) -> Value:
    return _cast(build, x, node.dtype(pb.TensorProto.DataType.Value(to) if node.opset < 6 else to))


@onnx_op("CastLike", ignores=("saturate", "round_mode"))
def cast_like(node: OnnxNode, build: Builder, x: Value, like: Value) -> Value:
    return _cast(build, x, like.dtype)


@onnx_op("Dropout", ignores=("ratio", "seed", "is_test"))
def dropout(
    node: OnnxNode,
    build: Builder,
    x: Value,
    ratio: Value | None = None,
    training: Value | None = None,
) -> tuple[Value, Value | None]:
    is_training = training is not None and known_array(training, "training mode").any()
    if is_training and (ratio is None or ratio.scalar != 0):
        raise UnsupportedError("it is in training mode, and so random")
    has_mask = any(node.wanted[1:]) and node.opset >= 12
    return build.Identity(x), build.full(x.shape, True, BOOL) if has_mask else None


@onnx_op("Clip")
def clip(
    node: OnnxNode,
    build: Builder,
    x: Value,
    low: Value | None = None,
    high: Value | None = None,
    *,
    min: float = -inf,
    max: float = inf,
) -> Value:
    lowest, highest = (
        n if bound is None else bound.scalar for bound, n in ((low, min), (high, max))
    )
    if lowest is not None and highest is not None and x.dtype.kind == "f":
        return build.Clip(x, low=lowest, high=highest)
    x = x if low is None else build.Max(x, build.reshape(low, ()))
    return x if high is None else build.Min(x, build.reshape(high, ()))


@onnx_op("LeakyRelu", "Elu", "Celu")
def with_alpha(node: OnnxNode, build: Builder, x: Value, *, alpha: float | None = None) -> Value:
    return getattr(build, node.op_type)(x, **({} if alpha is None else {"alpha": alpha}))


@onnx_op("Selu")
def selu(
    node: OnnxNode,
    build: Builder,
    x: Value,
    *,
    alpha: float = 1.6732632423543772,
    gamma: float = 1.0507009873554805,
) -> Value:
    return build.Selu(x, alpha=alpha, gamma=gamma)


@onnx_op("HardSigmoid")
def hard_sigmoid(
    node: OnnxNode, build: Builder, x: Value, *, alpha: float = 0.2, beta: float = 0.5
) -> Value:
    return build.HardSigmoid(x, alpha=alpha, beta=beta)


@onnx_op("Gelu", "com.microsoft.Gelu")
def gelu(node: OnnxNode, build: Builder, x: Value, *, approximate: str = "none") -> Value:
    return build.Gelu(x, approximate={"none": False, "tanh": True}[approximate])


@onnx_op("Swish")
def swish(node: OnnxNode, build: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return activations.swish(build, x, alpha)


@onnx_op("PRelu")
def prelu(node: OnnxNode, build: Builder, x: Value, slope: Value) -> Value:
    if node.opset < 7 and slope.rank == 1:  # one slope for each channel
        slope = build.reshape(slope, (-1, *[1] * (x.rank - 2)))
    return build.PRelu(x, slope)


def _where_above(build: Builder, x: Value, bound: float, y: Any) -> Value:
    return build.Mul(build.cast(build.Greater(x, bound), x.dtype), y)


@onnx_op("ThresholdedRelu")
def thresholded_relu(node: OnnxNode, build: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return _where_above(build, x, alpha, x)


@onnx_op("Shrink")
def shrink(
    node: OnnxNode, build: Builder, x: Value, *, bias: float = 0.0, lambd: float = 0.5
) -> Value:
    if x.dtype.kind != "f":
        raise UnsupportedError("it works on integers")
    require(lambd >= 0, "its lambd is negative")
    above = _where_above(build, x, lambd, build.Sub(x, bias))
    return build.Add(above, _where_above(build, build.Neg(x), lambd, build.Add(x, bias)))


@onnx_op("ai.onnx.ml.Binarizer")
def binarizer(node: OnnxNode, build: Builder, x: Value, *, threshold: float = 0.0) -> Value:
    return build.cast(build.Greater(x, np.asarray(threshold, x.dtype)), x.dtype)


@onnx_op("Softmax", "LogSoftmax", "Hardmax")
def softmax(node: OnnxNode, build: Builder, x: Value, *, axis: int | None = None) -> Value:
    """Before opset 13 it covers every axis from its own on."""
    is_old = node.opset < 13
    axis = ops.normal_axis((1 if is_old else -1) if axis is None else axis, x.rank)
    merges = is_old and any(size != 1 for size in x.shape[axis + 1 :])
    rows = build.reshape(x, (*x.shape[:axis], -1)) if merges else x
    if node.op_type != "Hardmax":
        return build.reshape(getattr(build, node.op_type)(rows, axis=axis), x.shape)
    first = build.squeeze(build.ArgMax(rows, axis=axis), [axis])
    is_first_largest = one_hot(build, first, rows.shape[axis], axis)
    return build.reshape(build.cast(is_first_largest, x.dtype), x.shape)
