"""The heads and masks of attention."""

from __future__ import annotations

from functools import reduce
from math import inf

import numpy as np

from nnconv.ir import BOOL, FLOAT32, Size, Value
from nnconv.ir.types import DType
from nnconv.limits import MAX_MADE_ELEMENTS
from nnconv.ops.builder import Builder
from nnconv.sizes import is_fixed


def split_heads(build: Builder, x: Value, heads: int) -> Value:
    """(batch, steps, heads * width) -> (batch, heads, steps, width), unless it is that already."""
    if x.rank == 4:
        return x
    parted = build.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads))
    return build.transpose(parted, (0, 2, 1, 3))


def join_heads(build: Builder, x: Value) -> Value:
    batch, heads, steps, width = x.shape
    return build.reshape(build.transpose(x, (0, 2, 1, 3)), (batch, steps, heads * width))


def mask_scores(build: Builder, allowed: Value, score: float, dtype: DType = FLOAT32) -> Value:
    """What to add to the scores: 0 where a key is allowed, and `score` elsewhere."""
    if score == -inf:  # which cannot be multiplied by 0
        return build.Where(build.cast(allowed, BOOL), build.constant(0, dtype), score)
    if allowed.const is not None:
        return build.constant((1 - allowed.const.numpy().astype(dtype)) * dtype.type(score), dtype)
    return build.Mul(build.Sub(1, build.cast(allowed, dtype)), score)


def band_mask(build: Builder, queries: Size, keys: Size, causal: bool, window: int | None) -> Value:
    """(1, queries, keys): which keys each query may see, by their positions."""
    if is_fixed(queries) and is_fixed(keys) and queries * keys <= MAX_MADE_ELEMENTS:
        ahead = keys if window is None else window - 1
        allowed = np.tri(queries, keys, 0 if causal else ahead, bool)
        if window is not None:
            allowed &= ~np.tri(queries, keys, -window, bool)
        return build.constant(allowed[None])
    rows, columns = (
        build.CumSum(build.full(shape, 1), axis=axis)
        for axis, shape in ((1, (1, queries, 1)), (2, (1, 1, keys)))
    )
    behind = build.Sub(rows, columns)
    tests = [build.Greater(behind, -0.5)] if causal else []
    if window is not None:
        tests.append(build.Greater(build.Neg(build.Abs(behind)), 0.5 - window))
    return reduce(build.And, tests)
