"""What each core op does to a miniature."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import prod, sqrt
from typing import Any

import numpy as np

from nnconv import ops
from nnconv.ir import Node, Op, Trait, Value
from nnconv.ir.sizes import typical
from nnconv.precision import products
from nnconv.precision.miniature import (
    SAMPLES,
    aligned,
    bounded,
    corner,
    fitted,
    mean_square,
    noise,
    reshaped,
    shrunk,
    sizes_of,
    twins,
)
from nnconv.precision.rounding import RELATIVE_ERROR, Rounding
from nnconv.tensor import Strided, Tensor
from nnconv.tensor.half import Array, rounded

_LEAST_SIGMOID = 2.2e-5  # ncnn's float16 exp goes no further


class Layer:
    """A node as a rule sees it."""

    def __init__(self, node: Node, operand: Callable[[Value], Array], rounding: Rounding) -> None:
        self.node, self.rounding, self._operand = node, rounding, operand

    def __getitem__(self, position: int) -> Array:
        return self._operand(self.node.inputs[position])

    def sizes(self, position: int = 0) -> tuple[int, ...]:
        return sizes_of(self.node.inputs[position])

    def weight(self, position: int) -> Tensor:
        return self.node.inputs[position].const or Strided(self[position][0])

    def bias(self, position: int) -> Array:
        return self[position][0].ravel()


Rule = Callable[..., "Array | list[Array]"]
_RULES: dict[Op, Rule] = {}


def _rule(*matches: Op) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        _RULES.update(dict.fromkeys(matches, function))
        return function

    return register


def evaluate(node: Node, operand: Callable[[Value], Array], rounding: Rounding) -> list[Array]:
    (op, attrs), activation = ops.steps_of(node)
    layer = Layer(node, operand, rounding)
    if op in _RULES and all(0 not in x.shape for x in node.inputs):
        y = _RULES[op](layer, **attrs)
    elif Trait.ELEMENTWISE in op.traits and op.name in _NUMPY:
        y = _elementwise(layer, op, attrs)
    else:
        y = unknown(node, operand, rounding)
    if isinstance(y, list):
        return y
    return [_activated(activation.op, y, activation.attrs, rounding) if activation else y]


class _NumPy:
    """Stands in for a builder, and computes elementwise ops by their folds and expansions."""

    _NEAR: dict[str, Callable[..., Array]] = {  # noqa: RUF012
        "Clip": lambda x, low, high: np.minimum(np.maximum(x, low), high),
        "Erf": lambda x: np.tanh(1.2 * x),
        "Gelu": lambda x, approximate: x / (1 + np.exp(-1.702 * x)),
        "Cast": lambda x, to: x if to.kind == "f" else x != 0 if to.kind == "b" else np.trunc(x),
        # The trial's inputs have either sign, unlike those that such functions are meant for.
        "Log": lambda x: np.log(np.abs(x) + 1e-30),
        "Sqrt": lambda x: np.sqrt(np.abs(x)),
        "Pow": lambda x, y: np.abs(x) ** y,
    }

    def __contains__(self, name: str) -> bool:
        op = ops.CORE_OPS.get(name)
        return op is not None and (op.fold or op.expand) is not None

    def __getattr__(self, name: str) -> Callable[..., Array]:
        op = ops.CORE_OPS[name]
        function = self._NEAR.get(name) or op.fold or partial(op.expand, self)  # type: ignore[arg-type]
        return partial(function, **op.defaults)


_NUMPY = _NumPy()


def _activated(op: Op, x: Array, attrs: dict[str, Any], rounding: Rounding) -> Array:
    y = np.asarray(getattr(_NUMPY, op.name)(x, **attrs), np.float32)
    if op in (ops.Sigmoid, ops.Tanh, ops.HardSigmoid, ops.Exp):
        rounding.note_logits((x[1] - x[0]) * attrs.get("alpha", 3 if op is ops.Tanh else 1))
    if op is ops.Sigmoid and rounding.adds_half:
        errors = np.maximum(_LEAST_SIGMOID - y[0], 0) + rounding.noise(y) * RELATIVE_ERROR * y[0]
        y = rounding.add(y, errors, by_arithmetic=True)
    return y


def _elementwise(layer: Layer, op: Op, attrs: dict[str, Any]) -> Array:
    inputs = layer.node.inputs
    if len(inputs) == 1:
        return _activated(op, layer[0], attrs, layer.rounding)
    function = np.arctan2 if op is ops.Atan2 else getattr(_NUMPY, op.name)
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


def unknown(node: Node, operand: Callable[[Value], Array], rounding: Rounding) -> list[Array]:
    """Numbers of size 1, with the relative error of the first operand."""
    x = next((operand(value) for value in node.inputs if value.const is None), np.zeros((2, 1)))
    error = min(sqrt(mean_square(x[1] - x[0]) / (mean_square(x[0]) or 1)), 1)
    results = []
    for sizes in map(sizes_of, node.outputs):
        y = twins(noise((*shrunk(sizes[:-1], SAMPLES), *bounded(sizes[-1:])), 0))
        y[1] += rounding.noise(y) * error
        results.append(y)
    return results


@_rule(ops.WeightedSum)
def _weighted_sum(layer: Layer, factors: Sequence[float]) -> Array:
    terms = [layer[i] * np.float32(factor) for i, factor in enumerate(factors)]
    y = _combined(layer, lambda *parts: sum(parts[1:], parts[0]), terms)
    if not layer.rounding.adds_half:
        return y
    size = sqrt(sum(mean_square(term[0]) for term in terms)) * RELATIVE_ERROR
    return layer.rounding.add(y, layer.rounding.noise(y) * size, by_arithmetic=True)


@_rule(ops.Dense, ops.Gemm)
def _dense(layer: Layer) -> Array:
    lanes = 8 if prod(layer.sizes()[:-1]) == 1 else 1
    return products.dense(layer[0], layer.weight(1), layer.bias(2), layer.rounding, lanes)


@_rule(ops.Conv)
def _convolution(layer: Layer, **attrs: Any) -> Array:
    weight, space = layer.weight(1), sizes_of(layer.node.output)[2:]
    attrs["group"] = attrs["group"] if layer.node.inputs[1].const else 1
    return products.convolution(layer[0], weight, layer.bias(2), attrs, layer.rounding, space)


@_rule(ops.ConvTranspose)
def _transposed_convolution(layer: Layer, strides: ops.Steps, group: int, **attrs: Any) -> Array:
    """Each result meets only every so many cells of the kernel."""
    weight, space = layer.weight(1), sizes_of(layer.node.output)[2:]
    for axis, stride in enumerate(strides, 2):
        weight = weight.slice(axis, range(0, weight.shape[axis], stride))
    plain = {"strides": (1,) * len(strides), "dilations": (0,), "pads": (), "group": group}
    return products.convolution(layer[0], weight, layer.bias(2), plain, layer.rounding, space)


@_rule(ops.MatMul, ops.RowProducts)
def _matrix_product(layer: Layer) -> Array:
    a, b = layer[0], layer[1] if layer.node.op is ops.MatMul else layer[1].mT
    firsts = aligned([a[..., 0, 0], b[..., 0, 0]], [layer.sizes(0)[:-2], layer.sizes(1)[:-2]])
    stack = shrunk(np.broadcast_shapes(*[x.shape[1:] for x in firsts]), 64)
    a, b = (x.reshape(2, *[1] * (len(stack) + 3 - x.ndim), *x.shape[1:]) for x in (a, b))
    a, b = (fitted(x, (*stack, *x.shape[-2:])) for x in (a, b))
    return products.matrix_product(a, b, layer.sizes()[-1], layer.rounding)


def _softmax_of(x: Array, axis: int, length: int) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return np.nan_to_num(powers / powers.sum(axis, keepdims=True) * (x.shape[axis] / length))


@_rule(ops.Softmax)
def _softmax(layer: Layer, axis: int) -> Array:
    errors = layer[0][1] - layer[0][0]
    layer.rounding.note_logits(errors - errors.mean(axis, keepdims=True))
    return _softmax_of(layer[0], axis + 1, layer.sizes()[axis])


@_rule(ops.MultiHeadAttention)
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
    keys = layer.sizes(1)[1]
    scores = products.matrix_product(q * scale, k.mT, width // heads, rounding)
    y = products.matrix_product(_softmax_of(scores, 3, keys), v, keys, rounding)
    return projected(y.swapaxes(1, 2).reshape(2, 1, y.shape[2], -1), 9)


@_rule(ops.Recurrent)
def _recurrent(layer: Layer, **attrs: Any) -> list[Array]:
    """One gate stands for all, since the states stay in float32."""
    weight, units = layer.weight(1).slice(0, range(1)), layer.sizes(2)[2]
    _, rows, inputs = weight.shape
    gate = weight.slice(1, range(rows - units, rows)).reshape(units, inputs)
    y = np.tanh(products.dense(layer[0], gate, np.zeros(1, np.float32), layer.rounding)) / 2
    y = y[:, :, :, None]
    return [y, y[:, :, -1], y[:, :, -1]]


@_rule(ops.BatchNorm)
def _batch_norm(layer: Layer, axis: int) -> Array:
    x, rounding = layer[0], layer.rounding
    shape = (-1, *[1] * (x.ndim - 2 - axis))
    scale, shift = (fitted(layer[i], [x.shape[axis + 1]])[0].reshape(shape) for i in (1, 2))
    y = x * scale + shift
    if not rounding.adds_half:
        return y
    return rounding.add(y, x[0] * rounded(scale) + rounded(shift) - y[0], by_arithmetic=True)


def _normalized(x: Array, axes: tuple[int, ...], epsilon: float, is_centred: bool = True) -> Array:
    """ncnn's norms work in float32."""
    x = x.astype(np.float64)
    x = x - x.mean(axes, keepdims=True) if is_centred else x
    return (x / np.sqrt(np.square(x).mean(axes, keepdims=True) + epsilon + 1e-30)).astype("f4")


@_rule(ops.LayerNorm, ops.RMSNorm)
def _row_norm(layer: Layer, epsilon: float) -> Array:
    x, is_centred = layer[0], layer.node.op is ops.LayerNorm
    is_sparse = x.shape[-1] < min(layer.sizes()[-1], SAMPLES)  # then other rows must help
    y = _normalized(x, tuple(range(1, x.ndim)) if is_sparse else (-1,), epsilon, is_centred)
    y = y * fitted(layer[1][0], x.shape[-1:])
    return y + fitted(layer[2][0], x.shape[-1:]) if is_centred else y


@_rule(ops.GroupNorm)
def _group_norm(layer: Layer, groups: int, epsilon: float) -> Array:
    x = layer[0]
    groups = groups if x.shape[2] % groups == 0 and x[0].size >= 4 * groups else 1
    y = _normalized(x.reshape(2, x.shape[1], groups, -1), (3,), epsilon).reshape(x.shape)
    scale, shift = (fitted(layer[i][0], x.shape[2:3]) for i in (1, 2))
    return (y.swapaxes(2, -1) * scale + shift).swapaxes(2, -1)


@_rule(ops.L2Normalize)
def _l2_norm(layer: Layer, axes: tuple[int, ...], epsilon: float) -> Array:
    count = prod(layer.sizes()[axis] for axis in axes)
    return _normalized(layer[0], tuple(a + 1 for a in axes), epsilon / count, False) / sqrt(count)


@_rule(ops.Reduce, ops.GlobalPool)
def _reduce(layer: Layer, kind: str, axes: Sequence[int] = ()) -> Array:
    x, sizes = layer[0], layer.sizes()
    axes = axes or range(2, len(sizes))
    y = getattr(x, "mean" if kind == "sum" else kind)(tuple(a + 1 for a in axes), keepdims=True)
    return y * np.float32(prod(sizes[axis] for axis in axes)) if kind == "sum" else y


@_rule(ops.CumSum)
def _cumulative_sum(layer: Layer, axis: int) -> Array:
    return layer[0].cumsum(axis + 1) * (layer.sizes()[axis] / layer[0].shape[axis + 1])


@_rule(ops.MaxPool, ops.AveragePool)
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


@_rule(ops.Identity, ops.Expand, ops.Tile, ops.Resize)
def _same(layer: Layer, **attrs: Any) -> Array:
    return layer[0]


@_rule(ops.Pad)
def _pad(layer: Layer, pads: ops.Pads, mode: str, value: float) -> Array:
    """Only channels are padded, since an image has no edges."""
    x, sizes = layer[0], layer.sizes()
    if x.ndim < 3 or x.shape[2] != sizes[1] or pads[1] == (0, 0) or mode != "constant":
        return x
    before, after = (min(typical(n), 2**12) if n else 0 for n in pads[1])
    return np.pad(x, [(0, 0), (0, 0), (before, after), *[(0, 0)] * (x.ndim - 3)])


@_rule(ops.Reshape)
def _reshape(layer: Layer, **attrs: Any) -> Array:
    return reshaped(layer[0], layer.sizes(), sizes_of(layer.node.output))


@_rule(ops.Transpose)
def _transpose(layer: Layer, perm: Sequence[int]) -> Array:
    return layer[0].transpose(0, *[axis + 1 for axis in perm])


@_rule(ops.DepthToSpace, ops.SpaceToDepth)
def _blocks(layer: Layer, block: int, blocks_first: bool) -> Array:
    x, channels = layer[0], layer.sizes()[1]
    if layer.node.op is ops.SpaceToDepth:
        return (
            x
            if blocks_first
            else x[:, :, np.arange(min(channels * block**2, 2**12)) // block**2 % x.shape[2]]
        )
    return x[:, :, : max(channels // block**2, 1)] if blocks_first else x[:, :, :: block**2]


@_rule(ops.Concat)
def _concat(layer: Layer, axis: int) -> Array:
    parts = [layer[i] for i in range(len(layer.node.inputs))]
    computed = [x for x, value in zip(parts, layer.node.inputs) if value.const is None] or parts
    sizes = list(bounded([max(each) for each in zip(*[x.shape[1:] for x in computed])]))
    fitting = [fitted(x, ops.replaced(tuple(sizes), axis, x.shape[axis + 1])) for x in parts]
    return np.concatenate(fitting, axis + 1)


def _part(x: Array, axis: int, start: int, count: int, step: int = 1) -> Array:
    return x.take(start + step * np.arange(min(count, x.shape[axis + 1])), axis + 1, mode="wrap")


@_rule(ops.Split)
def _split(layer: Layer, axis: int, **attrs: Any) -> list[Array]:
    x, start, parts = layer[0], 0, []
    for value in layer.node.outputs:
        count = sizes_of(value)[axis]
        parts.append(_part(x, axis, start % x.shape[axis + 1], count))
        start += count
    return parts


@_rule(ops.Slice)
def _slice(layer: Layer, spans: Sequence[ops.Span]) -> Array:
    x = layer[0]
    for axis, ((start, _, step), count) in enumerate(zip(spans, sizes_of(layer.node.output))):
        held = x.shape[axis + 1]
        x = _part(x, axis, (typical(start) if start else 0) % held, count, step % held)
    return x


@_rule(ops.Gather)
def _gather(layer: Layer, axis: int) -> Array:
    """Any rows will do. A vocabulary has its special tokens, with the largest results, at its ends."""
    table, places = layer.node.inputs[0].const, shrunk(layer[1].shape[1:], SAMPLES)
    if table is None:
        x = layer[0]
    else:
        count = table.shape[axis]
        rows = (range(min(count, 3)), range(count - 1, 2, -max(count // (SAMPLES - 3), 1)))
        parts = [table.slice(axis, each) for each in rows if each]
        x = twins(np.concatenate([corner(part, bounded(part.shape)) for part in parts], axis))
    return x.take(np.arange(prod(places)).reshape(places), axis + 1, mode="wrap")
