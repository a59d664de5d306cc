"""Convolutions, matrix products and attention in miniature."""

from __future__ import annotations

from math import prod, sqrt
from typing import Any

import numpy as np

from nnconv import ops
from nnconv.precision import products
from nnconv.precision.miniature import (
    aligned,
    fitted,
    mean_square,
    noise,
    shrunk,
    sizes_of,
)
from nnconv.precision.rules.layer import Layer, rule
from nnconv.precision.rules.reductions import softmax
from nnconv.tensor import dequantized
from nnconv.tensor.half import Array

_NEAR_TIES = 0.4


@rule(ops.Quantize, ops.Dequantize)
def _quantisation(layer: Layer, axis: int) -> Array:
    """Its own rounding is the same in any precision, so only the scales count."""
    x = layer[0]
    scales = np.resize(layer[1][0], x.shape[axis + 1]).reshape(-1, *[1] * (x.ndim - axis - 2))
    return (x / scales).clip(-127, 127) if layer.node.op is ops.Quantize else x * scales


@rule(ops.Dense, ops.Gemm)
def _dense(layer: Layer) -> Array:
    lanes = 8 if prod(layer.sizes()[:-1]) == 1 else 1
    return products.dense(layer[0], layer.weight(1), layer.bias(2), layer.rounding, lanes)


@rule(ops.PackedDense)
def _packed_dense(layer: Layer, bits: int, block: int) -> Array:
    weight = dequantized(layer.weight(1), layer.weight(2), block)
    return products.dense(layer[0], weight, layer.bias(3), layer.rounding)


@rule(ops.Conv)
def _convolution(layer: Layer, **attrs: Any) -> Array:
    weight, space = layer.weight(1), sizes_of(layer.node.output)[2:]
    attrs["group"] = attrs["group"] if layer.node.inputs[1].const else 1
    return products.convolution(layer[0], weight, layer.bias(2), attrs, layer.rounding, space)


@rule(ops.ConvTranspose)
def _transposed_convolution(layer: Layer, strides: ops.Steps, group: int, **attrs: Any) -> Array:
    """Each result meets only every so many cells of the kernel."""
    weight, space = layer.weight(1), sizes_of(layer.node.output)[2:]
    for axis, stride in enumerate(strides, 2):
        weight = weight.slice(axis, range(0, weight.shape[axis], stride))
    plain = {"strides": (1,) * len(strides), "dilations": (0,), "pads": (), "group": group}
    return products.convolution(layer[0], weight, layer.bias(2), plain, layer.rounding, space)


@rule(ops.MatMul, ops.RowProducts)
def _matrix_product(layer: Layer) -> Array:
    a, b = layer[0], layer[1] if layer.node.op is ops.MatMul else layer[1].mT
    firsts = aligned([a[..., 0, 0], b[..., 0, 0]], [layer.sizes(0)[:-2], layer.sizes(1)[:-2]])
    stack = shrunk(np.broadcast_shapes(*[x.shape[1:] for x in firsts]), 64)
    a, b = (x.reshape(2, *[1] * (len(stack) + 3 - x.ndim), *x.shape[1:]) for x in (a, b))
    a, b = (fitted(x, (*stack, *x.shape[-2:])) for x in (a, b))
    return products.matrix_product(a, b, layer.sizes()[-1], layer.rounding)


@rule(ops.MultiHeadAttention)
def _attention(layer: Layer, heads: int, scale: float) -> Array:
    """Its mask is left to the analysis of ranges."""
    rounding, width = layer.rounding, layer.sizes(3)[0]

    def projected(x: Array, position: int) -> Array:
        y = products.dense(x, layer.weight(position), layer.bias(position + 1), rounding)
        return rounding.store(y) if rounding.stores_half else y

    q, k, v = (
        fitted(projected(layer[i], 3 + 2 * i), [width]).reshape(2, -1, heads, width // heads)
        for i in range(3)
    )
    q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
    y = _attended(layer, q * scale, k, v, width // heads)
    return projected(y.swapaxes(1, 2).reshape(2, 1, y.shape[2], -1), 9)


@rule(ops.Attention)
def _dot_product(layer: Layer, scale: float, causal: bool) -> Array:
    """It always runs in float32, but it magnifies the errors that it is given."""
    q, k, v = (layer[i].reshape(2, -1, *layer[i].shape[-2:]) for i in range(3))
    heads = min(q.shape[1], 64)
    q, k, v = (fitted(x, (heads, *x.shape[-2:])) for x in (q, k, v))
    y = _attended(layer, q * scale, k, v, layer.sizes(0)[-1])
    stack = shrunk(sizes_of(layer.node.output)[:-2], heads)
    return fitted(y, (prod(stack), *y.shape[-2:])).reshape(2, *stack, *y.shape[-2:])


def _attended(layer: Layer, q: Array, k: Array, v: Array, width: int) -> Array:
    """Each operand is a stack of heads."""
    rounding, keys = layer.rounding, layer.sizes(1)[-2]
    scores = products.matrix_product(q, k.mT, width, rounding)
    scores = rounding.store(scores) if rounding.stores_half else scores
    y = products.matrix_product(softmax(scores, 3, keys, rounding), v, keys, rounding)
    # Few samples have clear winners, but on other inputs the errors of the scores tip near ties.
    errors = scores[1] - scores[0]
    tipped = min(sqrt(mean_square(errors - errors.mean(-1, keepdims=True))), 1) * _NEAR_TIES
    y[1] += noise(y.shape[1:], 0) * (tipped * sqrt(mean_square(y[0])))
    return y


@rule(ops.RotaryEmbedding)
def _rotary(layer: Layer, interleaved: bool) -> Array:
    """Turning keeps the size of each pair, and of its error."""
    return layer[0].copy()


@rule(ops.Recurrent)
def _recurrent(layer: Layer, **attrs: Any) -> list[Array]:
    """One gate stands for all, since the states stay in float32."""
    weight, units = layer.weight(1).slice(0, range(1)), layer.sizes(2)[2]
    _, rows, inputs = weight.shape
    gate = weight.slice(1, range(rows - units, rows)).reshape(units, inputs)
    y = np.tanh(products.dense(layer[0], gate, np.zeros(1, np.float32), layer.rounding)) / 2
    y = y[:, :, :, None]
    return [y, y[:, :, -1], y[:, :, -1]]
