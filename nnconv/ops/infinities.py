"""Finds infinities, and the rows of a softmax that they turn into NaN."""

from __future__ import annotations

from functools import reduce

import numpy as np

from nnconv.ir import BOOL, Value
from nnconv.ops.builder import Builder
from nnconv.ops.elementwise import Add, Div, Mul
from nnconv.ops.linear import Dense, MatMul

_MAX_TERMS = 16


def is_infinite(build: Builder, x: Value, sign: int) -> Value:
    """Halved, only infinity stays above this bound, which needs no exact spelling."""
    return build.Greater(build.Mul(x, sign / 2), 1.5 * 2.0**127)


def is_masked_out(build: Builder, scores: Value, axis: int) -> Value:
    """Whether a row holds nothing but -inf. The axis stays, with size 1."""
    flags = build.cast(is_infinite(build, scores, -1), scores.dtype)
    return build.cast(build.reduce("min", flags, [axis]), BOOL)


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
