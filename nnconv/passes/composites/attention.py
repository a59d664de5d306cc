"""Attention, and the projections around it."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from nnconv import ops
from nnconv.ir import Node, Shape, Value
from nnconv.ir.sizes import Expr, evaluate, is_fixed, leaves
from nnconv.ops import Builder
from nnconv.passes.composites.matching import scaled
from nnconv.rewrite import rule
from nnconv.tensor import Strided, Tensor

_MOVES = (ops.Identity, ops.Reshape, ops.Transpose, ops.Slice, ops.Split)
_TRIAL_SIZES = (5, 7)
_MAX_TRACED_ELEMENTS = 2**24


def _unscaled(value: Value) -> tuple[list[Value], Value, float]:
    """Looks through data movement and scaling: (the moves from last to first, x, the factor)."""
    moves, factor = [], 1.0
    while True:
        value, k = scaled(value)
        factor *= k
        if value.op not in _MOVES:
            return moves, value, factor
        moves.append(value)
        value = value.producer.inputs[0]


@rule(ops.MatMul)
def scaled_dot_product(node: Node, build: Builder) -> Value | None:
    """softmax(q @ k * scale + mask) @ v"""
    weights, v = node.inputs
    softmax = weights.producer
    if softmax.op is not ops.Softmax or not build.graph.can_run(ops.MultiHeadAttention):
        return None
    if softmax.attrs["axis"] != weights.rank - 1 or not weights.has_one_use:
        return None
    (scores,) = softmax.inputs
    sums: list[tuple[Value, ...]] = [(scores,)]
    if scores.op is ops.Add:
        sums = [scores.producer.inputs, scores.producer.inputs[::-1]]
    for product, *mask in sums:
        product, scale = scaled(product)
        if product.op is ops.MatMul and product.has_one_use and scores.has_one_use:
            q, k = product.producer.inputs
            return build.Attention(q, build.move_axis(k, -1, -2), v, *mask, scale=scale)
    return None


def _at(item: Any, size: int) -> Any:
    """An attribute with every free size set to a number."""
    if isinstance(item, Expr):
        return evaluate(item, {atom.name: size for atom in leaves(item)})
    return tuple(_at(inner, size) for inner in item) if isinstance(item, tuple) else item


def _traced(moves: list[Value], start: Shape, size: int) -> Any:
    """Which element of the start each element holds after the moves, at one trial size."""
    shape = _at(start, size)
    if prod(shape) > _MAX_TRACED_ELEMENTS:
        return None
    places: Tensor = Strided(np.arange(prod(shape), dtype=np.int32).reshape(shape))
    for value in reversed(moves):
        attrs = {name: _at(item, size) for name, item in value.producer.attrs.items()}
        if value.op is ops.Split:
            first = sum(attrs["sizes"][: value.index])
            places = places.slice(attrs["axis"], range(first, first + attrs["sizes"][value.index]))
        else:
            assert value.op.view is not None
            places = value.op.view(places, **attrs)
    return places.numpy()


def _first_column(moves: list[Value], start: Shape, shape: Shape, heads: int) -> int | None:
    """c, if the moves deal columns c, c + 1, ... of each row of the start out to the heads."""
    columns = set()
    for size in _TRIAL_SIZES if not all(map(is_fixed, start)) else _TRIAL_SIZES[:1]:
        try:
            places = _traced(moves, start, size)
        except (ValueError, IndexError):  # the trial size does not suit the model
            return None
        steps, width = _at(shape[-2:], size)
        rows, row_length = prod(_at(start[:-1], size)), _at(start[-1], size)
        if places is None or places.size != heads * steps * width or steps != rows:
            return None
        first = int(places.flat[0])
        wanted = first + np.arange(steps)[:, None] * row_length + np.arange(heads * width)
        by_step = places.reshape(heads, steps, width).transpose(1, 0, 2).reshape(steps, -1)
        if first + heads * width > row_length or not np.array_equal(by_step, wanted):
            return None
        columns.add(first)
    return columns.pop() if len(columns) == 1 else None


def _is_undone_by(moves: list[Value], split: Value, merged: Value, heads: int) -> bool:
    """Whether the moves put the heads of each step side by side."""
    for size in _TRIAL_SIZES:
        try:
            places = _traced(moves, split.shape, size)
        except (ValueError, IndexError):
            return False
        steps, width = _at(split.shape[-2:], size)
        wanted = np.arange(heads * steps * width).reshape(heads, steps, width).transpose(1, 0, 2)
        if places is None or not np.array_equal(places.ravel(), wanted.ravel()):
            return False
    return merged.shape[-1] == heads * split.shape[-1]


@rule(ops.Dense)
def projected_attention(dense: Node, build: Builder) -> Value | None:
    """Exporters split and merge heads in many ways, so this follows where the elements go."""
    moves, result, factor = _unscaled(dense.inputs[0])
    if result.op is not ops.Attention or factor != 1 or result.rank < 3:
        return None
    heads, scale = result.shape[-3], result.producer.attrs["scale"]
    if not is_fixed(heads) or any(size != 1 for size in result.shape[:-3]) or result.rank > 4:
        return None
    if not all(value.has_one_use for value in (*moves, result)):
        return None
    if not _is_undone_by(moves, result, dense.inputs[0], heads):
        return None
    sequences: dict[Value, Value] = {}
    data, parameters = [], []
    for position, operand in enumerate(result.producer.inputs[:3]):
        moves, projected, factor = _unscaled(operand)
        width = operand.shape[-1]
        if projected.op is not ops.Dense or not is_fixed(width) or (position == 2 and factor != 1):
            return None
        if (first := _first_column(moves, projected.shape, operand.shape, heads)) is None:
            return None
        x, *own = projected.producer.inputs
        if any(value.const is None for value in own):
            return None
        if x not in sequences:
            sequences[x] = build.reshape(x, (1, operand.shape[-2], x.shape[-1]))
        data.append(sequences[x])
        rows = range(first, first + heads * width)
        parameters += [value.producer.attrs["value"].slice(0, rows) for value in own]
        scale *= factor
    operands = (*data, *parameters, *dense.inputs[1:], *result.producer.inputs[3:])
    y = build.MultiHeadAttention(*operands, heads=heads, scale=scale)
    return build.reshape(y, dense.output.shape)
