"""The guard that gives zeros, and not NaN, for a query that sees no key."""

from __future__ import annotations

from math import inf

import numpy as np

from nnconv import Builder, Node, Value, ops, rule


def _behind(value: Value, *skipped: object) -> Value:
    while value.op in skipped:
        value = value.producer.inputs[0]
    return value


def unguarded(weights: Value) -> tuple[Value, Value | None]:
    """(w, rows), if the weights are w with some whole rows set to zero; else (weights, None)."""
    if weights.op is not ops.Where or not weights.has_one_use:
        return weights, None
    rows, zero, kept = weights.producer.inputs
    rows = _behind(rows, ops.Expand)
    is_guard = zero.scalar == 0 and rows.shape[-1:] == (1,) and kept.shape == weights.shape
    return (kept, rows) if is_guard else (weights, None)


def _searched_mask(empty_rows: Value) -> Value | None:
    """The mask, if these are its rows that hold nothing but -inf."""
    least = _behind(empty_rows, ops.Cast, ops.Expand).producer
    if least.op is not ops.Reduce or least.attrs["kind"] != "min":
        return None
    test = _behind(least.inputs[0], ops.Cast, ops.Expand).producer
    if test.op is not ops.Greater or least.attrs["axes"] != (least.output.rank - 1,):
        return None
    halved, bound = _behind(test.inputs[0], ops.Expand).producer, test.inputs[1].scalar
    if halved.op is not ops.Mul or halved.inputs[1].scalar != -0.5 or not 0 < (bound or 0) < inf:
        return None
    return _behind(halved.inputs[0], ops.Expand)


@rule(ops.Mul)
def guard_by_flags(node: Node, build: Builder) -> Value | None:
    """Where a mask is made of flags, they tell the empty rows, and the mask can be finite."""
    y, factors = node.inputs
    if not build.graph.can_run(ops.MultiHeadAttention):
        return None
    if y.op is not ops.Attention or len(y.producer.inputs) != 4 or y.type != node.output.type:
        return None
    *operands, safe = y.producer.inputs
    safe, is_kept = _behind(safe, ops.Expand), _behind(factors, ops.Cast, ops.Expand)
    if safe.op is not ops.Where or is_kept.op is not ops.Not or y.producer.attrs["causal"]:
        return None
    empty_rows, _, mask = (_behind(value, ops.Expand) for value in safe.producer.inputs)
    if _behind(is_kept.producer.inputs[0], ops.Expand) is not empty_rows:
        return None
    if mask.op is not ops.Where or _searched_mask(empty_rows) is not mask:
        return None
    flags, seen, hidden = mask.producer.inputs
    if (seen.scalar, hidden.scalar) != (0, -inf) or not flags.rank:
        return None
    lowest = build.constant(np.finfo(np.float32).min, y.dtype)
    y = build.like(y.producer, *operands, build.Where(flags, seen, lowest))
    if y.type != node.output.type:
        return None
    return build.Mul(y, build.reduce("max", build.cast(flags, y.dtype), [-1]))
