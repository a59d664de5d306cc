"""Quantize and Dequantize, which the layers that read them take in."""

from __future__ import annotations

from nnconv import ops
from nnconv.formats.ncnn.lower.int8 import serves_int8_layers
from nnconv.formats.ncnn.lower.net import Net, expands_if, lowers
from nnconv.ir import Node, Value


@expands_if(ops.Quantize, ops.Dequantize)
def has_no_integer_layer(node: Node) -> bool:
    return not serves_int8_layers(node)


@lowers(ops.Quantize, ops.Dequantize)
def left_to_readers(net: Net, node: Node, *operands: Value, axis: int) -> list[Value]:
    return []
