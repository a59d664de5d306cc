"""Elementwise ops in miniature."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import sqrt
from typing import Any

import numpy as np

from nnconv import ops
from nnconv.ir import Op
from nnconv.precision.miniature import aligned, fitted, mean_square, sizes_of
from nnconv.precision.rounding import RELATIVE_ERROR, Rounding
from nnconv.precision.rules.layer import Layer, rule
from nnconv.tensor.half import Array, rounded

_LEAST_SIGMOID = 2.2e-5  # ncnn's float16 exp goes no further


_NEAR: dict[str, Callable[..., Array]] = {
    "Clip": lambda x, low, high: np.minimum(np.maximum(x, low), high),
    "Erf": lambda x: np.tanh(1.2 * x),
    "Gelu": lambda x, approximate: x / (1 + np.exp(-1.702 * x)),
    "Atan2": np.arctan2,
    "Cast": lambda x, to: x if to.kind == "f" else x != 0 if to.kind == "b" else np.trunc(x),
    # The trial's inputs have either sign, unlike those that such functions are meant for.
    "Log": lambda x: np.log(np.abs(x) + 1e-30),
    "Sqrt": lambda x: np.sqrt(np.abs(x)),
    "Pow": lambda x, y: np.abs(x) ** y,
}


class _NumPy:
    """Stands in for a builder, and computes elementwise ops by their folds and expansions."""

    def __getattr__(self, name: str) -> Callable[..., Array]:
        op: Any = ops.CORE_OPS[name]
        return partial(_NEAR.get(name) or op.fold or partial(op.expand, self), **op.defaults)


_NUMPY = _NumPy()


def activated(op: Op, x: Array, attrs: dict[str, Any], rounding: Rounding) -> Array:
    y = np.asarray(getattr(_NUMPY, op.name)(x, **attrs), np.float32)
    if op in (ops.Sigmoid, ops.Tanh, ops.HardSigmoid, ops.Exp):
        rounding.note_logits((x[1] - x[0]) * attrs.get("alpha", 3 if op is ops.Tanh else 1))
    if op is ops.Sigmoid and rounding.adds_half:
        sizes = np.maximum(_LEAST_SIGMOID - y[0], RELATIVE_ERROR * y[0])
        y = rounding.disturb(y, sizes, by_arithmetic=True)
    return y


def elementwise(layer: Layer, op: Op, attrs: dict[str, Any]) -> Array:
    inputs = layer.node.inputs
    if len(inputs) == 1:
        return activated(op, layer[0], attrs, layer.rounding)
    function = getattr(_NUMPY, op.name)
    return _combined(layer, function, [layer[i] for i in range(len(inputs))])


def _combined(layer: Layer, function: Callable[..., Array], operands: list[Array]) -> Array:
    """ncnn rounds constant operands too."""
    inputs = layer.node.inputs
    if any(x.shape != operands[0].shape for x in operands):
        operands = aligned(operands, [sizes_of(value) for value in inputs])
    y = np.asarray(function(*operands), np.float32)
    if layer.rounding.stores_half and any(value.const for value in inputs):
        coarse = [rounded(x[0]) if value.const else x[0] for x, value in zip(operands, inputs)]
        y = layer.rounding.add(y, function(*coarse) - y[0])
    return y


@rule(ops.WeightedSum)
def _weighted_sum(layer: Layer, factors: Sequence[float]) -> Array:
    terms = [layer[i] * np.float32(factor) for i, factor in enumerate(factors)]
    y = _combined(layer, lambda *parts: sum(parts[1:], parts[0]), terms)
    if not layer.rounding.adds_half:
        return y
    size = sqrt(sum(mean_square(term[0]) for term in terms)) * RELATIVE_ERROR
    return layer.rounding.disturb(y, size, by_arithmetic=True)


@rule(ops.BatchNorm)
def _batch_norm(layer: Layer, axis: int) -> Array:
    x, rounding = layer[0], layer.rounding
    shape = (-1, *[1] * (x.ndim - 2 - axis))
    scale, shift = (fitted(layer[i], [x.shape[axis + 1]])[0].reshape(shape) for i in (1, 2))
    y = x * scale + shift
    if not rounding.adds_half:
        return y
    return rounding.add(y, x[0] * rounded(scale) + rounded(shift) - y[0], by_arithmetic=True)
