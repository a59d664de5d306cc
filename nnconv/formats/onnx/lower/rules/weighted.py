"""Convolutions, pools and dense layers."""

from __future__ import annotations

from typing import Any

from nnconv import ops
from nnconv.formats.onnx.lower.emitter import Emitter, expands_if, lowers
from nnconv.ir import Node, Value
from nnconv.ops import Padding, Pads, Steps
from nnconv.tensor import Tensor


def unless_zero(bias: Value) -> Value | None:
    return bias if bias.const is None or (bias.const.numpy() != 0).any() else None


def _window(kernel: Steps, strides: Steps, dilations: Steps, pads: Padding) -> dict[str, Any]:
    attributes: dict[str, Any] = {"kernel_shape": kernel, "strides": strides}
    if set(dilations) != {1}:
        attributes["dilations"] = dilations
    if isinstance(pads, str):
        return attributes | {"auto_pad": pads.upper()}
    amounts = [pair[side] for side in (0, 1) for pair in pads]
    return attributes | {"pads": amounts if any(amounts) else None}


@lowers(ops.Conv)
def conv(
    out: Emitter, node: Node, x: Value, weight: Value, bias: Value, group: int, **window: Any
) -> Value:
    attributes = _window(ops.kernel_of(weight), **window)
    return out.node("Conv", x, weight, unless_zero(bias), group=group, **attributes)


@lowers(ops.ConvTranspose)
def conv_transpose(
    out: Emitter,
    node: Node,
    x: Value,
    weight: Value,
    bias: Value,
    pads: Pads,
    group: int,
    **steps: Steps,
) -> Value:
    outputs, inputs, *kernel = weight.shape
    grouped: Any = (group, outputs // group, inputs, *kernel)
    order = (0, 2, 1, *range(3, len(grouped)))
    flipped: Any = (group * inputs, outputs // group, *kernel)
    inputs_first: Value | Tensor
    if weight.const is not None:
        inputs_first = weight.const.reshape(*grouped).transpose(*order).reshape(*flipped)
    else:
        swapped = out.node("Transpose", out.node("Reshape", weight, out.sizes(grouped)), perm=order)
        inputs_first = out.node("Reshape", swapped, out.sizes(flipped))
    crops = tuple((before, max(after, 0)) for before, after in pads)
    attributes = _window(ops.kernel_of(weight), pads=crops, **steps)
    if any(after < 0 for _, after in pads):
        attributes["output_padding"] = [max(-after, 0) for _, after in pads]
    return out.node("ConvTranspose", x, inputs_first, unless_zero(bias), group=group, **attributes)


@lowers(ops.MaxPool, ops.AveragePool)
def pool(out: Emitter, node: Node, x: Value, count_pads: bool = False, **window: Any) -> Value:
    return out.node(node.op.name, x, count_include_pad=count_pads or None, **_window(**window))


@lowers(ops.GlobalPool)
def global_pool(out: Emitter, node: Node, x: Value, kind: str) -> Value:
    return out.node("GlobalMaxPool" if kind == "max" else "GlobalAveragePool", x)


@expands_if(ops.Dense)
def is_whole_or_computed(dense: Node) -> bool:
    x, weight, _ = dense.inputs
    return x.dtype.kind != "f" or weight.const is None


@lowers(ops.Dense)
def dense(out: Emitter, node: Node, x: Value, weight: Value, bias: Value) -> Value:
    matrix, offsets = weight.producer.attrs["value"].transpose(1, 0), unless_zero(bias)
    if offsets is not None and x.rank == 2:
        return out.node("Gemm", x, matrix, offsets)
    y = out.node("MatMul", x, matrix)
    return y if offsets is None else out.node("Add", y, offsets)
