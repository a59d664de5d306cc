"""Quantised ops, each as a float op between Dequantize and Quantize.

ONNX itself keeps them all as they are, since runtimes look for them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.frontend.quantised import as_float, quantised_weight
from nnconv.formats.onnx.lift.context import known_array
from nnconv.formats.onnx.lift.dynamic import packed_product
from nnconv.formats.onnx.lift.registry import OP_RULES, OnnxNode, onnx_op
from nnconv.formats.onnx.lift.rules import elementwise, linear, recurrent, shapes, windows  # noqa: F401
from nnconv.ir import FLOAT32, INT32, Value
from nnconv.ir.types import DType
from nnconv.ops import Builder
from nnconv.ops.define import require
from nnconv.tensor import Strided, Tensor
from nnconv.tensor.lazy import computed

_UINT8 = np.dtype(np.uint8)
_MS = "com.microsoft."
_CONV_OPTIONS = (*OP_RULES["Conv"].options, "kernel_shape")


def _spread(parameter: Tensor, x: Tensor, axis: int, block: int) -> Any:
    """A scale or zero point in a shape that broadcasts to x."""
    numbers = parameter.numpy().astype(np.float64 if parameter.dtype == INT32 else FLOAT32)
    if numbers.size == 1:
        return numbers.reshape(())
    if block:
        return numbers.take(np.arange(x.shape[axis]) // block, axis)
    return numbers.reshape(ops.replaced((1,) * len(x.shape), axis % len(x.shape), -1))


def _check_fit(x: Tensor, parameters: Sequence[Tensor], axis: int, block: int) -> None:
    for parameter in parameters:
        if parameter.size != 1:
            axis = ops.normal_axis(axis, len(x.shape))
            size = x.shape[axis]
            wanted = ops.replaced(x.shape, axis, -(-size // block)) if block else (size,)
            require(parameter.shape == wanted, "its scale or zero point does not fit its data")


def _constants(*operands: Value | None) -> list[Tensor] | None:
    """Those that are given, if all are constant."""
    given = [value.const for value in operands if value is not None]
    tensors = [tensor for tensor in given if tensor is not None]
    return tensors if len(tensors) == len(given) else None


def _vectors(
    build: Builder, x: Value, scale: Value, zero: Value | None, dtype: DType, axis: int
) -> tuple[Value, Value, int]:
    """The parameters and the axis, as the core ops take them."""
    if dtype.kind not in "iu":
        raise UnsupportedError(f"only constants can be quantised to {dtype}")
    if any(value and sum(size != 1 for size in value.shape) > 1 for value in (scale, zero)):
        raise UnsupportedError("only constants can be quantised in blocks")
    scale = build.reshape(scale, [-1])
    zero = build.reshape(zero, [-1]) if zero else build.full(scale.shape, 0, dtype)
    scale, zero = (
        build.broadcast_to(value, zero.shape if scale.shape == (1,) else scale.shape)
        for value in (scale, zero)
    )
    return scale, zero, 0 if scale.shape == (1,) else ops.normal_axis(axis, x.rank)


def _real(
    build: Builder, x: Value, scale: Value, zero: Value | None, *, axis: int = 1, block: int = 0
) -> Value:
    if tensors := _constants(x, scale, zero):
        integers, *parameters = tensors
        _check_fit(integers, parameters, axis, block)

        def load() -> Tensor:
            step, *offset = (_spread(tensor, integers, axis, block) for tensor in parameters)
            numbers = (integers.numpy().astype(FLOAT32) - sum(offset)) * step
            return Strided(np.asarray(numbers, FLOAT32))

        if block or x.rank < 2 or x.dtype.name not in ("int8", "uint8"):
            return build.constant(computed(integers.shape, FLOAT32, load, tensors))
    elif block:
        raise UnsupportedError("only constants can be quantised in blocks")
    scale, zero, axis = _vectors(build, x, scale, zero, x.dtype, axis)
    return quantised_weight(build, x, scale, zero, axis=axis)


def _integers(
    build: Builder, x: Value, scale: Value, zero: Value | None, dtype: DType, axis: int = 1
) -> Value:
    scale, zero, axis = _vectors(build, x, scale, zero, zero.dtype if zero else dtype, axis)
    return build.Quantize(x, scale, zero, axis=axis)


def _float_op(op_type: str, node: OnnxNode, build: Builder, *inputs: Value | None) -> Any:
    """The rule of the op that a quantised one stands for, with the latter's attributes."""
    rule = OP_RULES[op_type]
    if node.attributes.get("channels_last"):
        raise UnsupportedError("it has its channels last")
    rule.check_types(node.attributes)
    if not rule.takes_quantised_weights:
        inputs = tuple(x and as_float(build, x) for x in inputs)
    node = node._replace(op_type=op_type, opset=node.attributes.get("opset", 13))
    return rule.function(node, build, *inputs, **rule.read(node.attributes))


@onnx_op("DequantizeLinear", f"{_MS}DequantizeLinear", ignores=("output_dtype",))
def dequantize(
    node: OnnxNode,
    build: Builder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
) -> Value:
    return _real(build, x, scale, zero, axis=axis, block=block_size)


@onnx_op("QuantizeLinear", f"{_MS}QuantizeLinear", ignores=("saturate",))
def quantize(
    node: OnnxNode,
    build: Builder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = zero.dtype if zero else node.dtype(output_dtype) if output_dtype else _UINT8
    if dtype.kind not in "iu":
        raise UnsupportedError(f"it quantises to {dtype}")
    if not (tensors := _constants(x, scale, zero)):
        if block_size:
            raise UnsupportedError("only constants can be quantised in blocks")
        return _integers(build, x, scale, zero, dtype, axis)
    weight, *parameters = tensors
    _check_fit(weight, parameters, axis, block_size)
    step, *offset = (_spread(tensor, weight, axis, block_size) for tensor in parameters)
    limits = np.iinfo(dtype)
    levels = np.rint(weight.numpy() / step) + sum(offset)
    return build.constant(np.clip(levels, limits.min, limits.max), dtype)


def _bias(build: Builder, bias: Value | None, x_scale: Value, weight_scale: Value) -> Value | None:
    scale = build.reshape(build.Mul(x_scale, weight_scale), [-1])
    return bias and build.Mul(build.cast(bias, FLOAT32), scale)


@onnx_op("QLinearConv", f"{_MS}QLinearConv", ignores=(*_CONV_OPTIONS, "channels_last"))
def qlinear_conv(node: OnnxNode, build: Builder, *inputs: Any) -> Value:
    x, weight, (scale, zero, *rest) = inputs[:3], inputs[3:6], inputs[6:]
    bias = _bias(build, rest[0], x[1], weight[1]) if rest else None
    y = _float_op("Conv", node, build, _real(build, *x), _real(build, *weight, axis=0), bias)
    return _integers(build, y, scale, zero, x[0].dtype)


@onnx_op("QLinearMatMul")
def qlinear_matmul(node: OnnxNode, build: Builder, *inputs: Any) -> Value:
    a, b = _real(build, *inputs[:3], axis=-2), _real(build, *inputs[3:6], axis=-1)
    scale, zero = inputs[6:]
    return _integers(build, _float_op("MatMul", node, build, a, b), scale, zero, inputs[0].dtype)


@onnx_op(f"{_MS}QGemm", ignores=("transA",))
def qgemm(
    node: OnnxNode, build: Builder, *inputs: Any, alpha: float = 1.0, transB: int = 0
) -> Value:
    a, b = inputs[:3], inputs[3:6]
    bias, scale, zero = (*inputs[6:], None, None, None)[:3]
    bias = _bias(build, bias, build.Mul(a[1], alpha), b[1])
    matrix = _real(build, *b, axis=0 if transB else 1)
    y = _float_op("Gemm", node, build, _real(build, *a), matrix, bias)
    return _integers(build, y, scale, zero, a[0].dtype) if scale else y


def _between_pairs(op_type: str, count: int) -> None:
    """Declare QLinear<op_type>, whose inputs are `count` triples and its result's parameters."""
    options = (*OP_RULES[op_type].options, "channels_last", "opset")

    @onnx_op(f"{_MS}QLinear{op_type}", ignores=options)
    def qlinear(node: OnnxNode, build: Builder, *inputs: Any) -> Value:
        operands = [_real(build, *inputs[3 * i : 3 * i + 3]) for i in range(count)]
        scale, zero = inputs[3 * count], (*inputs, None)[3 * count + 1]
        y = _float_op(op_type, node, build, *operands)
        return _integers(build, y, scale, zero, inputs[0].dtype)


for _name in ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool"):
    _between_pairs(_name, 1)
for _name in ("Add", "Mul"):
    _between_pairs(_name, 2)


@onnx_op(f"{_MS}QLinearConcat", ignores=("axis",))
def qlinear_concat(node: OnnxNode, build: Builder, scale: Value, zero: Value, *parts: Any) -> Value:
    operands = [_real(build, *parts[i : i + 3]) for i in range(0, len(parts), 3)]
    return _integers(build, _float_op("Concat", node, build, *operands), scale, zero, zero.dtype)


def _centred(build: Builder, x: Value, zero: Value | None, axis: int) -> Value:
    """A float is an activation that `dynamic` has left unquantised."""
    if x.dtype == FLOAT32:
        return x
    if x.const is not None:
        return as_float(build, _real(build, x, build.constant(np.float32(1)), zero, axis=axis))
    floats = build.cast(x, FLOAT32)
    if zero and zero.rank == 1 and zero.shape != (1,):
        zero = build.unsqueeze(zero, range(1, x.rank - ops.normal_axis(axis, x.rank)))
    return build.Sub(floats, build.cast(zero, FLOAT32)) if zero else floats


@onnx_op("MatMulInteger", "ConvInteger", ignores=_CONV_OPTIONS)
def integer_product(
    node: OnnxNode,
    build: Builder,
    a: Value,
    b: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
) -> Value:
    op_type = node.op_type.removesuffix("Integer")
    if op_type == "MatMul" and (packed := packed_product(build, a, b, b_zero)):
        return packed
    left = _centred(build, a, a_zero, -2)
    right = _centred(build, b, b_zero, 0 if op_type == "Conv" else -1)
    y = _float_op(op_type, node, build, left, right)
    return y if FLOAT32 in (a.dtype, b.dtype) else build.cast(y, INT32)


@onnx_op(f"{_MS}DynamicQuantizeMatMul")
def dynamic_matmul(
    node: OnnxNode,
    build: Builder,
    a: Value,
    b: Value,
    scale: Value,
    zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    y = _float_op("MatMul", node, build, a, _real(build, b, scale, zero, axis=-1))
    return build.Add(y, bias) if bias else y


@onnx_op(f"{_MS}DynamicQuantizeLSTM", ignores=(*OP_RULES["LSTM"].options, "hidden_size"))
def dynamic_lstm(node: OnnxNode, build: Builder, x: Value, *inputs: Any) -> list[Value]:
    """Its weights are (directions, inputs, gates), with parameters for a direction or a gate."""

    def real(weight: Value, *parameters: Value) -> Value:
        integers = known_array(weight, "weights").astype(FLOAT32)
        scale, zero = (known_array(p, "scales").reshape(len(integers), 1, -1) for p in parameters)
        return build.constant(((integers - zero) * scale).transpose(0, 2, 1))

    weights = real(inputs[0], *inputs[7:9]), real(inputs[1], *inputs[9:11])
    return _float_op("LSTM", node, build, x, *weights, *inputs[2:7])


_FUSED = "QLinearWhere QAttention MatMulIntegerToFloat MatMulNBits QEmbedLayerNormalization"


@onnx_op(*[_MS + name for name in _FUSED.split()], converts=False)
def fused(node: OnnxNode, build: Builder, *inputs: Value | None) -> Value:
    raise UnsupportedError(
        "nnconv has no rule for this quantised op\n"
        "Convert the float model instead, with --int8 or --weights int8."
    )
