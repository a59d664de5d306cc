"""Gives quantised layers the form that onnxruntime fuses into its integer kernels."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnconv import ops
from nnconv.formats.onnx.lower.emitter import decomposes
from nnconv.ir import INT32, Int8Support, Node, Value
from nnconv.rewrite import Replacement

_MOVES = ("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Slice")
LARGEST_WEIGHT = 64
"""Without VNNI, x86 adds two products of uint8 and int8 in 16 bits, which saturate beyond this."""


def _numbers(constant: Value) -> Any:
    return constant.producer.attrs["value"].numpy()


def runs_in_integers(layer: Node) -> bool:
    """Whether its input has one scale, and its weight one for each output at most."""
    x, weight = (value.producer for value in layer.inputs[:2])
    if x.op is not ops.Dequantize or weight.op is not ops.Dequantize:
        return False
    if any(value.const is None for value in (*x.inputs[1:], *weight.inputs)):
        return False
    is_by_output = weight.inputs[1].shape == (1,) or weight.attrs["axis"] == 0
    are_bytes = x.inputs[0].dtype.itemsize == weight.inputs[0].dtype.itemsize == 1
    return x.inputs[1].shape == (1,) and is_by_output and are_bytes


INT8_SUPPORT = Int8Support(
    zero_points=True,
    integer_results=True,
    integer_ops=(
        *(ops.Add, ops.Mul, ops.Sigmoid, ops.LeakyRelu, ops.Concat, ops.Reshape, ops.Transpose),
        *(ops.MaxPool, ops.AveragePool, ops.GlobalPool),
    ),
    largest_weight=LARGEST_WEIGHT,
    holds=runs_in_integers,
)


@decomposes(ops.Conv, ops.Dense)
def weights_that_would_saturate(layer: Node, build: ops.Builder) -> Replacement:
    """As uint8 they take a slower kernel, which is exact."""
    x, weight, bias = layer.inputs
    if not runs_in_integers(layer) or weight.producer.inputs[0].dtype != np.int8:
        return None
    integers, scale, zero = weight.producer.inputs
    levels, zeros = (_numbers(value).astype(np.int16) for value in (integers, zero))
    if np.abs(levels).max(initial=0) <= LARGEST_WEIGHT:
        return None
    levels, zeros = ((array + 128).astype(np.uint8) for array in (levels, zeros))
    return build.like(layer, x, build.like(weight.producer, levels, scale, zeros), bias)


@decomposes(ops.Conv, ops.Dense)
def bias_in_steps_of_the_sum(layer: Node, build: ops.Builder) -> Replacement:
    x, weight, bias = layer.inputs
    if bias.const is None or not runs_in_integers(layer) or (layer.op is ops.Dense and x.rank != 2):
        return None
    scale = _numbers(x.producer.inputs[1]) * _numbers(weight.producer.inputs[1])
    with np.errstate(all="ignore"):
        levels = np.rint(_numbers(bias) / scale)
    if not (np.abs(levels) < 2**30).all():  # the products need the other half
        return None
    steps = build.Dequantize(levels.astype(INT32), scale, np.zeros(scale.shape, INT32))
    return build.like(layer, x, weight, steps)


@decomposes(ops.Dense)
def rows_times_integers(dense: Node, build: ops.Builder) -> Replacement:
    """Gemm takes only matrices, and a Transpose before MatMul would hide the integers."""
    x, weight, bias = dense.inputs
    if x.rank <= 2 or not runs_in_integers(dense):
        return None
    integers, *parameters = weight.producer.inputs
    matrix = build.Dequantize(build.transpose(integers, (1, 0)), *parameters, axis=1)
    y = build.MatMul(x, matrix)
    return y if bias.const is not None and not _numbers(bias).any() else build.Add(y, bias)


def _before(value: Value, passed: tuple[str, ...]) -> Value:
    """By name, since a node that no pass changed is ONNX's own again."""
    while value.op.name in passed:
        value = value.producer.inputs[0]
    return value


@decomposes(ops.Quantize)
def float_layers_stay_float(node: Node, build: ops.Builder) -> Replacement:
    """A Max that changes nothing hides them from onnxruntime.

    It would round a float layer between two pairs with one scale for all its weights, and move a
    float MaxPool to integers in a layout where it is twenty times as slow.
    """
    x, scale, zero = node.inputs
    if scale.scalar is None or zero.scalar is None:
        return None
    layer = _before(x, ("Relu", "Clip", *_MOVES)).producer
    if layer.op.name not in ("Conv", "ConvTranspose", "Gemm", "Dense", "MaxPool"):
        return None
    reads_integers = _before(layer.inputs[0], ("MaxPool", *_MOVES)).op is ops.Dequantize
    if layer.op.name == "MaxPool":
        is_at_risk = not reads_integers
    else:
        is_at_risk = reads_integers and layer.inputs[1].const is not None
    lowest = (np.iinfo(zero.dtype).min - zero.scalar) * scale.scalar
    return build.like(node, build.Max(x, float(lowest)), scale, zero) if is_at_risk else None
