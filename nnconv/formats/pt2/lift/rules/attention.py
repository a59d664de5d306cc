"""Scaled dot-product attention, in which a query that may see no key gives zeros."""

from __future__ import annotations

import numpy as np

from nnconv.formats.pt2.lift.operands import Scalar, number
from nnconv.formats.pt2.lift.registry import TorchNode, aten
from nnconv.ir import BOOL, FLOAT32, Value
from nnconv.ops import Builder
from nnconv.ops.define import require
from nnconv.ops.known import elements_of
from nnconv.ops.library.infinities import is_masked_out
from nnconv.sizes import fixed

_LOWEST = float(np.finfo(FLOAT32).min)


@aten("scaled_dot_product_attention", ignores=("enable_gqa",), choices={"dropout_p": (0,)})
@aten("_scaled_dot_product_flash_attention_for_cpu", choices={"dropout_p": (0,)})
def attention(
    node: TorchNode,
    build: Builder,
    *,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: Scalar | None = None,
) -> Value:
    if scale is None:
        scale = fixed(query.shape[-1], "the width of its heads") ** -0.5
    factor = number(scale, "its scale")
    if attn_mask is None:
        return build.Attention(query, key, value, scale=factor, causal=is_causal)
    require(not is_causal, "it is causal and has a mask too")
    if attn_mask.dtype == BOOL:
        scores = build.Where(attn_mask, build.constant(0.0), _LOWEST)
        sees_a_key = build.reduce("max", build.cast(attn_mask, FLOAT32), [-1])
    else:
        is_empty = is_masked_out(build, attn_mask, -1)
        scores = build.Where(is_empty, 0, attn_mask)
        sees_a_key = build.cast(build.Not(is_empty), FLOAT32)
    y = build.Attention(query, key, value, scores, scale=factor)
    if (known := elements_of(sees_a_key)) is not None and known.all():
        return y
    return build.Mul(y, sees_a_key)
