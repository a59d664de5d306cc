"""Quantisation: weights are turned back into floats, and activations refused."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnconv import ops
from nnconv.errors import QuantisedModelError
from nnconv.formats.onnx.lift.registry import OnnxNode, onnx_op
from nnconv.ir import FLOAT32, INT32, Value
from nnconv.ops import Builder
from nnconv.ops.define import require
from nnconv.tensor import Strided, Tensor
from nnconv.tensor.lazy import computed

_QUANTISED = (
    "QLinearConv QLinearMatMul ConvInteger MatMulInteger DynamicQuantizeLinear",
    "QLinearAdd QLinearMul QLinearSigmoid QLinearLeakyRelu QLinearConcat QLinearSoftmax QGemm "
    "QLinearAveragePool QLinearGlobalAveragePool QLinearConv QLinearWhere QAttention "
    "DynamicQuantizeMatMul DynamicQuantizeLSTM MatMulIntegerToFloat MatMulNBits "
    "QEmbedLayerNormalization",
)
_REASON = (
    "the model is quantised, and ncnn quantises in a way of its own\n"
    "Convert the float model instead, then quantise the result with ncnn2table and ncnn2int8."
)


@onnx_op(
    *_QUANTISED[0].split(),
    *[f"com.microsoft.{name}" for name in _QUANTISED[1].split()],
    converts=False,
)
def quantised(node: OnnxNode, build: Builder, *inputs: Value | None) -> Value:
    raise QuantisedModelError(_REASON)


def _weights(node: OnnxNode, *operands: Value | None) -> list[Tensor]:
    """ONNX itself keeps them as they are, since they are small and runtimes look for them."""
    given = [value.const for value in operands if value is not None]
    tensors = [tensor for tensor in given if tensor is not None]
    if not node.float32_only or len(tensors) < len(given):
        raise QuantisedModelError(_REASON)
    return tensors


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


@onnx_op("DequantizeLinear", "com.microsoft.DequantizeLinear", ignores=("output_dtype",))
def dequantize(
    node: OnnxNode, build: Builder, *inputs: Value | None, axis: int = 1, block_size: int = 0
) -> Value:
    x, *parameters = tensors = _weights(node, *inputs)
    require(bool(parameters), "it has no scale")
    _check_fit(x, parameters, axis, block_size)

    def load() -> Tensor:
        scale, *zero = (_spread(tensor, x, axis, block_size) for tensor in parameters)
        return Strided(np.asarray((x.numpy().astype(FLOAT32) - sum(zero)) * scale, FLOAT32))

    return build.constant(computed(x.shape, FLOAT32, load, tensors))


@onnx_op("QuantizeLinear", "com.microsoft.QuantizeLinear", ignores=("saturate",))
def quantize(
    node: OnnxNode,
    build: Builder,
    *inputs: Value | None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    x, *parameters = _weights(node, *inputs)
    _check_fit(x, parameters, axis, block_size)
    dtype = node.dtype(output_dtype) if output_dtype else np.dtype(np.uint8)
    dtype = parameters[1].dtype if len(parameters) > 1 else dtype
    if dtype.kind not in "iu":
        raise QuantisedModelError(_REASON)
    scale, *zero = (_spread(tensor, x, axis, block_size) for tensor in parameters)
    limits = np.iinfo(dtype)
    levels = np.rint(x.numpy() / scale) + sum(zero)
    return build.constant(np.clip(levels, limits.min, limits.max), dtype)
