"""Attention, and the projections around it."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from nnconv import Builder, Node, Shape, Value, ops, rule
from nnconv.passes.general.composites.matching import scaled
from nnconv.sizes import Expr, evaluate, is_fixed, leaves, product
from nnconv.tensor import Strided, Tensor

_MOVES = (ops.Identity, ops.Reshape, ops.Transpose, ops.Slice, ops.Split)
_TRIAL_SIZES = (5, 7)
_MAX_DOUBLINGS = 10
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
    for dots, *mask in sums:
        dots, scale = scaled(dots)
        if dots.op is ops.MatMul and dots.has_one_use and scores.has_one_use:
            if dots.shape[-2:] != scores.shape[-2:]:  # the mask adds queries or keys
                return None
            q, k = dots.producer.inputs
            if dots.shape == scores.shape:
                mask = [term for term in mask if term.const is None or term.const.numpy().any()]
            return build.Attention(q, build.move_axis(k, -1, -2), v, *mask, scale=scale)
    return None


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


@rule(ops.Dense)
def projected_attention(dense: Node, build: Builder) -> Value | None:
    """Exporters split and merge heads in many ways, so this follows where the elements go."""
    moves, result, factor = _unscaled(dense.inputs[0])
    if result.op is not ops.Attention or factor != 1 or result.rank < 3:
        return None
    if not build.graph.can_run(ops.MultiHeadAttention):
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
    q, k, _, *mask = result.producer.inputs
    if result.producer.attrs["causal"]:
        mask = [ops.causal_mask(build, q, k, *mask)]
    operands = (*data, *parameters, *dense.inputs[1:], *mask)
    y = build.MultiHeadAttention(*operands, heads=heads, scale=scale)
    return build.reshape(y, dense.output.shape)
