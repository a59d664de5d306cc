"""Finds infinities, and the rows of a softmax that they turn into NaN."""

from __future__ import annotations

from functools import reduce
from itertools import islice

import numpy as np

from nnconv.ir import BOOL, Trait, Value
from nnconv.ops.builder import Builder
from nnconv.ops.elementwise import Add, Div, Log, Mul, Where
from nnconv.ops.linear import Dense, MatMul
from nnconv.ops.movement import Gather, Pad

_MAX_DEPTH = 8
_MAX_TERMS = 16
_MAX_ANCESTORS = 32
_KEEPS_VALUES = {Trait.MOVES_DATA, Trait.ANY_LAYOUT}


def is_infinite(build: Builder, x: Value, sign: int) -> Value:
    """Halved, only infinity stays above this bound, which need not be stored exactly."""
    return build.Greater(build.Mul(x, sign / 2), 1.5 * 2.0**127)


def may_be_infinite(x: Value) -> bool:
    """Whether a logarithm or an infinite constant lies shortly before, with no weights between."""
    values = [x]
    for value in islice(values, _MAX_ANCESTORS):
        if value.op is Log or (value.const is not None and np.isinf(value.const.numpy()).any()):
            return True
        if _KEEPS_VALUES.intersection(value.op.traits):
            values += [operand for operand in value.producer.inputs if operand not in values]
    return False


def is_masked_out(build: Builder, scores: Value, axis: int) -> Value:
    """Whether a row holds nothing but -inf. The axis stays, with size 1."""
    if _is_finite(scores):
        return build.full((1,) * scores.rank, False, BOOL)
    flags = build.cast(is_infinite(build, scores, -1), scores.dtype)
    return build.cast(build.reduce("min", flags, [axis]), BOOL)


def _is_finite(x: Value, depth: int = _MAX_DEPTH) -> bool:
    """Whether it is picked from finite constants, as a mask of 0 and the lowest float is."""
    if x.const is not None:
        return bool(np.isfinite(x.const.numpy()).all())
    operands = x.producer.inputs
    if x.op is Where:
        operands = operands[1:]
    elif x.op is Gather:
        operands = operands[:1]
    elif Trait.MOVES_DATA not in x.op.traits or len(operands) != 1 or x.op is Pad:
        return False
    return depth > 0 and all(_is_finite(operand, depth - 1) for operand in operands)


def mask_in(build: Builder, scores: Value) -> Value | None:
    """The terms of a sum that may be infinite. Products of matrices are taken to be finite."""
    terms, pending = [], [scores]
    for _ in range(_MAX_TERMS):
        if not pending:
            break
        x = product = pending.pop()
        if x.op in (Mul, Div) and (factor := x.producer.inputs[1].scalar) and np.isfinite(factor):
            product = x.producer.inputs[0]
        is_finite = x.const is not None and np.isfinite(x.const.numpy()).all()
        if x.op is Add:
            pending += x.producer.inputs
        elif not is_finite and product.op not in (MatMul, Dense):
            terms.append(x)
    if not terms + pending:
        return None
    mask = reduce(build.Add, terms + pending)
    return build.unsqueeze(mask, range(scores.rank - mask.rank))
