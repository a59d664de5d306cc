"""QuantizeLinear and DequantizeLinear."""

from __future__ import annotations

from nnconv import ops
from nnconv.formats.onnx.lower.emitter import Emitter, decomposes, lowers
from nnconv.ir import INT32, Node, Value
from nnconv.passes.general.legalize import expand
from nnconv.rewrite import Replacement

_FIRST_OPSET, FIRST_WITH_AXIS = 10, 13


@decomposes(ops.Quantize, ops.Dequantize)
def other_than_bytes(node: Node, build: ops.Builder) -> Replacement:
    _, scale, zero = node.inputs
    if scale.const is None or zero.const is None:
        return expand(node, build)
    is_bias = node.op is ops.Dequantize and zero.dtype == INT32 and not zero.const.numpy().any()
    return None if zero.dtype.itemsize == 1 or is_bias else expand(node, build)


@lowers(ops.Quantize, ops.Dequantize)
def linear(out: Emitter, node: Node, x: Value, scale: Value, zero: Value, axis: int) -> Value:
    op_type = f"{node.op.name}Linear"
    if out.opset < (_FIRST_OPSET if scale.shape == (1,) else FIRST_WITH_AXIS):
        op_type = f"com.microsoft.{op_type}"
        out.graph.info.note(
            f"opset {out.opset} has no scale for each channel, so the model uses onnxruntime's own "
            f"ops; for other runtimes, export the source with opset {FIRST_WITH_AXIS} or later"
        )
    if scale.shape != (1,):
        return out.node(op_type, x, scale, zero, axis=axis)
    scalars = [value.producer.attrs["value"].reshape() for value in (scale, zero)]
    return out.node(op_type, x, *scalars)
