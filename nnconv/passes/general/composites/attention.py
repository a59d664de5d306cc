"""Attention, and the projections around it."""

from __future__ import annotations

from functools import reduce
from math import prod
from typing import Any

import numpy as np

from nnconv import Builder, Node, Shape, Value, ops, rule
from nnconv.passes.general.composites.guards import unguarded
from nnconv.passes.general.composites.matching import scaled
from nnconv.sizes import Expr, evaluate, is_fixed, leaves, product
from nnconv.tensor import Strided, Tensor

_MOVES = (ops.Identity, ops.Reshape, ops.Transpose, ops.Slice, ops.Split)
_TRIAL_SIZES = (5, 7)
_MAX_DOUBLINGS = 10
_MAX_MASKS = 3
_MAX_TRACED_ELEMENTS = 2**24

Trial = dict[str, int]


def _unscaled(value: Value) -> tuple[list[Value], Value, float]:
    """Looks through data movement and scaling: (the moves from last to first, x, the factor)."""
    moves: list[Value] = []
    factor = 1.0
    while True:
        value, k = scaled(value)
        factor *= k
        if value.op not in _MOVES:
            return moves, value, factor
        moves.append(value)
        value = value.producer.inputs[0]


def _swapped(build: Builder, x: Value) -> Value:
    """With its last two axes swapped, by undoing the transpose before it if there is one."""
    inner, factor = scaled(x)
    if inner is not x:
        return build.Mul(_swapped(build, inner), factor)
    swap = ops.moved(x.rank, -1, -2)
    if x.op is ops.Transpose:
        perm = x.producer.attrs["perm"]
        return build.transpose(x.producer.inputs[0], [perm[axis] for axis in swap])
    if _keeps_matrices(x):
        return build.reshape(_swapped(build, x.producer.inputs[0]), [x.shape[i] for i in swap])
    return build.transpose(x, swap)


def _keeps_matrices(x: Value) -> bool:
    return x.op in (ops.Reshape, ops.Identity) and x.producer.inputs[0].shape[-2:] == x.shape[-2:]


@rule(ops.MatMul)
def scaled_dot_product(node: Node, build: Builder) -> Value | None:
    """softmax(q @ k * scale + mask) @ v, perhaps with zeros for the rows that see no key"""
    (weights, empty_rows), v = unguarded(node.inputs[0]), node.inputs[1]
    softmax = weights.producer
    if softmax.op is not ops.Softmax or not build.graph.can_run(ops.MultiHeadAttention):
        return None
    if softmax.attrs["axis"] != weights.rank - 1 or not weights.has_one_use:
        return None
    (scores,) = softmax.inputs
    if (terms := _scores(scores)) is None:
        return None
    dots, scale, masks = terms
    if dots.shape[-2:] != scores.shape[-2:]:  # the mask adds queries or keys
        return None
    if dots.shape == scores.shape:
        masks = [term for term in masks if term.const is None or term.const.numpy().any()]
    masks = [reduce(build.Add, masks)] if masks else []
    if empty_rows:  # they must not be NaN, which no factor would remove
        masks = [build.Where(empty_rows, 0, mask) for mask in masks]
    q, k = dots.producer.inputs
    y = build.Attention(q, _swapped(build, k), v, *masks, scale=scale)
    return build.Mul(y, build.cast(build.Not(empty_rows), y.dtype)) if empty_rows else y


def _scores(scores: Value, depth: int = _MAX_MASKS) -> tuple[Value, float, list[Value]] | None:
    """(a product of matrices, its factor, the terms that are added to that)"""
    dots, scale = scaled(scores)
    if not (scores.has_one_use and dots.has_one_use):
        return None
    if dots.op is ops.MatMul:
        return dots, scale, []
    if scores.op is ops.Add and depth:
        for inner, mask in (scores.producer.inputs, scores.producer.inputs[::-1]):
            if found := _scores(inner, depth - 1):
                return found[0], found[1], [*found[2], mask]
    return None


def _origin(x: Value) -> tuple[Value, float]:
    """Looks through factors, and through reshapes that only regroup the matrices of a stack."""
    x, factor = scaled(x)
    while _keeps_matrices(x):
        x, k = scaled(x.producer.inputs[0])
        factor *= k
    return x, factor


def _unrepeated(build: Builder, x: Value, operand: Value) -> Value | None:
    """The operand with each of its heads once, if x, which holds its matrices, repeats them."""
    if min(operand.rank, x.rank) < 3 or x.op not in (ops.Expand, ops.Tile):
        return None
    (single,), copies, heads = x.producer.inputs, x.shape[-3], operand.shape[-3]
    if single.shape != ops.replaced(x.shape, x.rank - 3, 1):
        return None
    if not (is_fixed(copies) and is_fixed(heads)) or heads % copies:
        return None
    return build.reshape(single, ops.replaced(operand.shape, operand.rank - 3, heads // copies))


@rule(ops.Attention)
def plain_operands(node: Node, build: Builder) -> Value | None:
    """Takes over the factors of queries and keys, and the repeating of grouped heads."""
    operands, scale = list(node.inputs), node.attrs["scale"]
    for position, operand in enumerate(node.inputs[:3]):
        x, factor = _origin(operand)
        if position == 2 and factor != 1:
            continue
        has_all_heads = position > 0 and operand.shape[-3:-2] == node.inputs[0].shape[-3:-2]
        plain = _unrepeated(build, x, operand) if has_all_heads else None
        if plain or factor != 1 or (x is not operand and x.shape == operand.shape):
            operands[position] = plain or build.reshape(x, operand.shape)
            scale *= factor
    return None if operands == list(node.inputs) else build.like(node, *operands, scale=scale)


def _at(item: Any, sizes: Trial) -> Any:
    """An attribute with every free size set to a number."""
    if isinstance(item, Expr):
        return evaluate(item, sizes)
    return tuple(_at(inner, sizes) for inner in item) if isinstance(item, tuple) else item


def _trials(shapes: list[Shape]) -> list[Trial]:
    """Unequal numbers for the free sizes, large enough that no axis shrinks out of sight."""
    extents = {size for shape in shapes for size in shape if not is_fixed(size)}
    names = sorted({atom.name for size in extents for atom in leaves(size)})
    trials = []
    for least in _TRIAL_SIZES if names else _TRIAL_SIZES[:1]:
        for doublings in range(_MAX_DOUBLINGS):
            trial = {name: (least + index) << doublings for index, name in enumerate(names)}
            if all(_at(size, trial) >= least for size in extents):
                trials.append(trial)
                break
        else:
            raise ValueError("an axis stays short")
    return trials


def _traced(moves: list[Value], start: Shape, size: Trial) -> Any:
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


def _traces(moves: list[Value], start: Shape) -> list[tuple[Trial, Any]]:
    """A trace for each trial, or none at all if one cannot be made."""
    try:
        trials = _trials([start, *[value.shape for value in moves]])
        traces = [(trial, _traced(moves, start, trial)) for trial in trials]
    except (ValueError, IndexError, ZeroDivisionError):  # a trial does not suit the model
        return []
    return traces if all(places is not None and places.size for _, places in traces) else []


def _first_column(moves: list[Value], start: Shape, shape: Shape, heads: int) -> int | None:
    """c, if the moves deal columns c, c + 1, ... of each row of the start out to the heads."""
    # No trial would show a slice that drops steps only from long sequences.
    if product(start[:-1]) != shape[-2] or product(shape[:-2]) != heads:
        return None
    columns = set()
    for trial, places in _traces(moves, start):
        steps, width, row_length = _at((*shape[-2:], start[-1]), trial)
        first = int(places.flat[0])
        wanted = first + np.arange(steps)[:, None] * row_length + np.arange(heads * width)
        by_step = places.reshape(heads, steps, width).transpose(1, 0, 2).reshape(steps, -1)
        if first + heads * width > row_length or not np.array_equal(by_step, wanted):
            return None
        columns.add(first)
    return columns.pop() if len(columns) == 1 else None


def _is_undone_by(moves: list[Value], split: Value, merged: Value, heads: int) -> bool:
    """Whether the moves put the heads of each step side by side."""
    if (product(merged.shape[:-1]), merged.shape[-1]) != (split.shape[-2], heads * split.shape[-1]):
        return False
    traces = _traces(moves, split.shape)
    for trial, places in traces:
        steps, width = _at(split.shape[-2:], trial)
        wanted = np.arange(heads * steps * width).reshape(heads, steps, width).transpose(1, 0, 2)
        if not np.array_equal(places.ravel(), wanted.ravel()):
            return False
    return bool(traces)


def _rows_scaled(value: Value) -> tuple[Value, Value | None]:
    """(attention, k), if the value is its result with one factor for each query."""
    if value.op is ops.Mul:
        y, k = value.producer.inputs
        is_by_row = k.shape[-1:] == (1,) and product(k.shape[:-2]) == 1
        if y.op is ops.Attention and y.shape == value.shape and is_by_row:
            return y, k
    return value, None


@rule(ops.Dense)
def projected_attention(dense: Node, build: Builder) -> Value | None:
    """Exporters split and merge heads in many ways, so this follows where the elements go."""
    moves, last, factor = _unscaled(dense.inputs[0])
    result, row_factors = _rows_scaled(last)
    if result.op is not ops.Attention or factor != 1 or result.rank < 3:
        return None
    if not build.graph.can_run(ops.MultiHeadAttention):
        return None
    heads, scale = result.shape[-3], result.producer.attrs["scale"]
    if not is_fixed(heads) or any(size != 1 for size in result.shape[:-3]) or result.rank > 4:
        return None
    if not all(value.has_one_use for value in (*moves, last, result)):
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
    q, k, _, *mask = result.producer.inputs
    if result.producer.attrs["causal"]:
        mask = [ops.causal_mask(build, q, k, *mask)]
    _, weight, bias = dense.inputs
    own_bias = build.full(bias.shape, 0, bias.dtype) if row_factors else bias
    y = build.MultiHeadAttention(
        *data, *parameters, weight, own_bias, *mask, heads=heads, scale=scale
    )
    if row_factors:
        y = build.Add(
            build.Mul(y, build.reshape(row_factors, (1, product(row_factors.shape), 1))), bias
        )
    return build.reshape(y, dense.output.shape)
