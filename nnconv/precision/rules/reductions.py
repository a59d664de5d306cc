"""Norms, reductions and pools in miniature."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod, sqrt
from typing import Any

import numpy as np

from nnconv import ops
from nnconv.precision import products
from nnconv.precision.miniature import SAMPLES, fitted, sizes_of
from nnconv.precision.rounding import Rounding
from nnconv.precision.rules.layer import Layer, rule
from nnconv.tensor.half import Array

_STALLING_TERMS = 2**13


def softmax(x: Array, axis: int, length: int, rounding: Rounding, lanes: int = 1) -> Array:
    """ncnn adds up the powers in float16, which loses the small ones of a long row."""
    powers = np.exp(x - x.max(axis, keepdims=True))
    y = np.nan_to_num(powers / powers.sum(axis, keepdims=True) * (x.shape[axis] / length))
    lost = min(length / lanes / _STALLING_TERMS, 1) ** 2
    return rounding.disturb(y, y[0] * lost) if rounding.stores_half and length > SAMPLES else y


@rule(ops.Softmax)
def _softmax(layer: Layer, axis: int) -> Array:
    errors, sizes = layer[0][1] - layer[0][0], layer.sizes()
    layer.rounding.note_logits(errors - errors.mean(axis, keepdims=True))
    lanes = 8 if prod(sizes) == sizes[axis] else 1
    return softmax(layer[0], axis + 1, sizes[axis], layer.rounding, lanes)


def _normalized(x: Array, axes: tuple[int, ...], epsilon: float, is_centred: bool = True) -> Array:
    """ncnn's norms work in float32."""
    x = x.astype(np.float64)
    x = x - x.mean(axes, keepdims=True) if is_centred else x
    return (x / np.sqrt(np.square(x).mean(axes, keepdims=True) + epsilon + 1e-30)).astype("f4")


@rule(ops.LayerNorm, ops.RMSNorm)
def _row_norm(layer: Layer, epsilon: float) -> Array:
    x, is_centred = layer[0], layer.node.op is ops.LayerNorm
    is_sparse = x.shape[-1] < min(layer.sizes()[-1], SAMPLES)  # then other rows must help
    y = _normalized(x, tuple(range(1, x.ndim)) if is_sparse else (-1,), epsilon, is_centred)
    y = y * fitted(layer[1][0], x.shape[-1:])
    return y + fitted(layer[2][0], x.shape[-1:]) if is_centred else y


@rule(ops.GroupNorm)
def _group_norm(layer: Layer, groups: int, epsilon: float) -> Array:
    x = layer[0]
    groups = groups if x.shape[2] % groups == 0 and x[0].size >= 4 * groups else 1
    y = _normalized(x.reshape(2, x.shape[1], groups, -1), (3,), epsilon).reshape(x.shape)
    scale, shift = (fitted(layer[i][0], x.shape[2:3]) for i in (1, 2))
    return (y.swapaxes(2, -1) * scale + shift).swapaxes(2, -1)


@rule(ops.L2Normalize)
def _l2_norm(layer: Layer, axes: tuple[int, ...], epsilon: float) -> Array:
    count = prod(layer.sizes()[axis] for axis in axes)
    return _normalized(layer[0], tuple(a + 1 for a in axes), epsilon / count, False) / sqrt(count)


@rule(ops.Reduce, ops.GlobalPool)
def _reduce(layer: Layer, kind: str, axes: Sequence[int] = ()) -> Array:
    x, sizes = layer[0], layer.sizes()
    axes = axes or range(2, len(sizes))
    y = getattr(x, "mean" if kind == "sum" else kind)(tuple(a + 1 for a in axes), keepdims=True)
    return y * np.float32(prod(sizes[axis] for axis in axes)) if kind == "sum" else y


@rule(ops.CumSum)
def _cumulative_sum(layer: Layer, axis: int) -> Array:
    return layer[0].cumsum(axis + 1) * (layer.sizes()[axis] / layer[0].shape[axis + 1])


@rule(ops.MaxPool, ops.AveragePool)
def _pool(layer: Layer, kernel: ops.Steps, **attrs: Any) -> Array:
    x, rounding, space = layer[0], layer.rounding, sizes_of(layer.node.output)[2:]
    window = tuple(min(size, 2) for size in kernel)  # a larger one would cover all the samples
    cells, places = products.unfolded(x, x.shape[2], window, attrs | {"pads": ()}, space, x.size)
    is_max = layer.node.op is ops.MaxPool
    y = (cells.max(2) if is_max else cells.mean(2)).reshape(2, 1, -1, *places)
    if is_max or not rounding.adds_half:
        return y
    count = prod(kernel)
    total = y * np.float32(count)
    return products.with_sum_errors(total, np.square(total[0]) / 3, count, rounding) / count
