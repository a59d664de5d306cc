"""Layers with integer weights that need no calibration."""

from __future__ import annotations

import numpy as np

from nnconv import ops
from nnconv.errors import OptionError
from nnconv.formats.onnx.file.nodes import opset_of
from nnconv.formats.onnx.file.types import code_of
from nnconv.formats.onnx.lower.emitter import Emitter, expands_if, lowers
from nnconv.formats.onnx.lower.rules.quantization import FIRST_WITH_AXIS
from nnconv.formats.onnx.lower.rules.weighted import unless_zero
from nnconv.ir import Graph, Node, Value
from nnconv.ir.model import WeightForm
from nnconv.tensor import RowWise, Tensor, packed_nibbles

_BLOCKS = (16, 32, 64, 128, 256)
_INT8_INPUTS = 4


def weight_form(graph: Graph, bits: int, block: int | None) -> WeightForm:
    """onnxruntime turns a product with a dequantised matrix into one that rounds its input too."""
    block = 32 if bits == 4 and block is None else block
    if block not in (None, *_BLOCKS):
        raise OptionError(f"onnxruntime's blocks hold 16, 32, 64, 128 or 256 weights, not {block}")
    has_axis = opset_of(graph) >= FIRST_WITH_AXIS
    note = "the model needs onnxruntime, for its operator MatMulNBits" if block else ""
    return WeightForm(block, bits == 8, lambda node: node.op is ops.Gather or has_axis, note)


@expands_if(ops.PackedDense)
def has_other_blocks(node: Node) -> bool:
    is_in_rows = node.attrs["bits"] == 8 and node.inputs[2].shape[1] == 1
    is_computed = any(value.const is None for value in node.inputs[1:3])
    return is_computed or not (is_in_rows or node.attrs["block"] in _BLOCKS)


@lowers(ops.PackedDense)
def packed_dense(
    out: Emitter,
    node: Node,
    x: Value,
    weight: Value,
    scale: Value,
    bias: Value,
    bits: int,
    block: int,
) -> Value:
    integers, scales = (value.producer.attrs["value"] for value in (weight, scale))
    (outputs, inputs), count = integers.shape, scales.shape[1]
    if bits == 4 or count > 1:
        packed = _unsigned_blocks(integers, bits, count, block)
        sizes = {"K": inputs, "N": outputs, "bits": bits, "block_size": block}
        y = out.node(
            "com.microsoft.MatMulNBits", x, packed, scales, accuracy_level=_INT8_INPUTS, **sizes
        )
    elif out.opset >= FIRST_WITH_AXIS:
        operands = integers.transpose(1, 0), scales.reshape(outputs)
        y = out.node("MatMul", x, out.node("DequantizeLinear", *operands, axis=1))
    else:
        matrix = out.node("Cast", integers.transpose(1, 0), to=code_of(x.dtype))
        y = out.node("Mul", out.node("MatMul", x, matrix), scales.reshape(outputs))
    offsets = unless_zero(bias)
    return y if offsets is None else out.node("Add", y, offsets)


def _unsigned_blocks(integers: Tensor, bits: int, count: int, block: int) -> Tensor:
    """(outputs, blocks, bytes), with the middle of the range as zero."""
    if bits == 4:
        return packed_nibbles(integers, 8, count, block // 2)
    pads = ((0, 0), (0, count * block - integers.shape[1]))
    return RowWise(
        lambda rows: np.pad(rows, pads).view(np.uint8) ^ 128,
        [integers],
        (count, block),
        np.dtype(np.uint8),
    )
