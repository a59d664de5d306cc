"""Finds infinities, and the rows of a softmax that they turn into NaN."""

from __future__ import annotations

from functools import reduce
from itertools import islice

import numpy as np

from nnconv.ir import BOOL, Trait, Value
from nnconv.ops.builder import Builder
from nnconv.ops.elementwise import Add, Div, Log, Mul, Where
from nnconv.ops.linear import Dense, MatMul

_HUGE = 1e30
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
    flags = build.cast(is_infinite(build, scores, -1), scores.dtype)
    return build.cast(build.reduce("min", flags, [axis]), BOOL)


def _is_finite_choice(x: Value) -> bool:
    """Such as 0 or the lowest float, which is how PyTorch's exporter hides keys."""
    while Trait.MOVES_DATA in x.op.traits and len(x.producer.inputs) == 1:
        (x,) = x.producer.inputs
    if x.op is not Where:
        return False
    return all(y.scalar is not None and np.isfinite(y.scalar) for y in x.producer.inputs[1:])


def mask_in(build: Builder, scores: Value) -> Value | None:
    """The terms of a sum that may be infinite. Products of matrices are taken to be finite."""
    terms, pending, may_overflow = [], [scores], False
    for _ in range(_MAX_TERMS):
        if not pending:
            break
        x = product = pending.pop()
        if x.op in (Mul, Div) and (factor := x.producer.inputs[1].scalar) and np.isfinite(factor):
            product = x.producer.inputs[0]
        numbers = None if x.const is None else x.const.numpy()
        if x.op is Add:
            pending += x.producer.inputs
        elif numbers is not None and np.isfinite(numbers).all():
            may_overflow |= bool((np.abs(numbers) > _HUGE).any())
        elif product.op not in (MatMul, Dense):
            terms.append(x)
    if not terms + pending:
        return None
    if len(terms + pending) == 1 and not may_overflow and _is_finite_choice(*terms, *pending):
        return None
    mask = reduce(build.Add, terms + pending)
    return build.unsqueeze(mask, range(scores.rank - mask.rank))
