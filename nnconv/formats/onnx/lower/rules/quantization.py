"""QuantizeLinear and DequantizeLinear."""

from __future__ import annotations

from nnconv import ops
from nnconv.formats.onnx.file.nodes import opset_of
from nnconv.formats.onnx.lower.emitter import Emitter, decomposes, lowers
from nnconv.ir import INT32, Node, Value
from nnconv.passes.general.legalize import expand
from nnconv.rewrite import Replacement

_FIRST_WITH_AXIS = 13


@decomposes(ops.Quantize, ops.Dequantize)
def beyond_the_opset(node: Node, build: ops.Builder) -> Replacement:
    _, scale, zero = node.inputs
    if scale.const is None or zero.const is None:
        return expand(node, build)
    is_bias = node.op is ops.Dequantize and zero.dtype == INT32 and not zero.const.numpy().any()
    has_axis = scale.shape == (1,) or opset_of(build.graph) >= _FIRST_WITH_AXIS
    return None if has_axis and (zero.dtype.itemsize == 1 or is_bias) else expand(node, build)


@lowers(ops.Quantize, ops.Dequantize, since=10)
def linear(out: Emitter, node: Node, x: Value, scale: Value, zero: Value, axis: int) -> Value:
    op_type = f"{node.op.name}Linear"
    if scale.shape != (1,):
        return out.node(op_type, x, scale, zero, axis=axis)
    scalars = [value.producer.attrs["value"].reshape() for value in (scale, zero)]
    return out.node(op_type, x, *scalars)
