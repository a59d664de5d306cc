"""Dense layers and windows, with rewrites for those that ONNX or onnxruntime cannot take."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from nnconv import ops
from nnconv.formats.backend import windows
from nnconv.formats.onnx.file.nodes import opset_of
from nnconv.formats.onnx.lower.emitter import Emitter, decomposes, expands_if, lowers
from nnconv.ir import Node, Value
from nnconv.ops import Padding, Pads, Steps
from nnconv.rewrite import Replacement
from nnconv.sizes import fixed
from nnconv.tensor import Tensor

_FIRST_DILATED_AVERAGE = 19


def _needs_own_padding(window: Node) -> bool:
    kernel, pads, strides = windows.kernel_of(window), window.attrs["pads"], window.attrs["strides"]
    if isinstance(pads, str):
        is_dilated = set(window.attrs["dilations"]) != {1}
        return is_dilated or any(stride > size for stride, size in zip(strides, kernel))
    return window.op is not ops.Conv and any(max(pair) >= n for pair, n in zip(pads, kernel))


def _ones(build: ops.Builder, x: Value) -> Value:
    return build.full((1, 1, *x.shape[2:]), 1, x.dtype)


def _average_by_convolution(pool: Node, build: ops.Builder, x: Value) -> Value:
    count, kernel = fixed(x.shape[1], "the number of channels"), pool.attrs["kernel"]
    weight = build.constant(np.full((count, 1, *kernel), 1 / prod(kernel)), x.dtype)
    steps = {key: pool.attrs[key] for key in ("strides", "dilations")}
    zeros = build.full([count], 0, x.dtype)
    return build.Conv(x, weight, zeros, pads=windows.no_pads(len(kernel)), group=count, **steps)


@decomposes(ops.Conv, ops.MaxPool, ops.AveragePool)
def padded_beforehand(window: Node, build: ops.Builder) -> Replacement:
    is_dilated_average = window.op is ops.AveragePool and set(window.attrs["dilations"]) != {1}
    if is_dilated_average and opset_of(build.graph) < _FIRST_DILATED_AVERAGE:
        return windows.pads_apart(window, build, _average_by_convolution, _ones)
    return windows.pads_apart(window, build, ones=_ones) if _needs_own_padding(window) else None


@decomposes(ops.ConvTranspose)
def extended_afterwards(layer: Node, build: ops.Builder) -> Replacement:
    """output_padding adds less than one stride, and only at the end."""
    (x, weight, bias), pads = layer.inputs, layer.attrs["pads"]
    if all(a >= 0 and -b < stride for (a, b), stride in zip(pads, layer.attrs["strides"])):
        return None
    crops = tuple([(max(a, 0), max(b, 0)) for a, b in pads])
    y = build.like(layer, x, weight, build.full(bias.shape, 0, x.dtype), pads=crops)
    y = build.Pad(y, pads=((0, 0), (0, 0), *[(max(-a, 0), max(-b, 0)) for a, b in pads]))
    return build.Add(y, build.unsqueeze(bias, range(1, x.rank - 1)))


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
    is_quantised_matrix = weight.op is ops.Dequantize and x.rank == 2
    return x.dtype.kind != "f" or (weight.const is None and not is_quantised_matrix)


@lowers(ops.Dense)
def dense(out: Emitter, node: Node, x: Value, weight: Value, bias: Value) -> Value:
    if weight.const is None:
        return out.node("Gemm", x, weight, bias, transB=1)
    matrix, offsets = weight.producer.attrs["value"].transpose(1, 0), unless_zero(bias)
    if offsets is not None and x.rank == 2:
        return out.node("Gemm", x, matrix, offsets)
    y = out.node("MatMul", x, matrix)
    return y if offsets is None else out.node("Add", y, offsets)
