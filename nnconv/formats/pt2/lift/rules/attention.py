"""Scaled dot-product attention, in which a query that may see no key gives zeros."""

from __future__ import annotations

import numpy as np

from nnconv import ops
from nnconv.formats.pt2.lift.operands import Scalar, number
from nnconv.formats.pt2.lift.registry import TorchNode, aten
from nnconv.ir import BOOL, FLOAT32, Value
from nnconv.ops import Builder
from nnconv.ops.define import require
from nnconv.ops.known import elements_of
from nnconv.ops.library.infinities import is_masked_out
from nnconv.sizes import at_most, fixed

_LOWEST = float(np.finfo(FLOAT32).min)
_MAX_SEARCHED = 16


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
    if query.shape[-2] == key.shape[-2] and (padding := _padding_input(attn_mask)):
        # Only a sequence of nothing but padding needs the zeros, which cost layers in every block.
        build.graph.info.note(f"{padding.producer.name!r} must not hide every token of a sequence")
        return y
    return build.Mul(y, sees_a_key)


def _padding_input(mask: Value) -> Value | None:
    """The model's input with one flag for each token, if the mask is no more than that."""
    for _ in range(_MAX_SEARCHED):
        operands = mask.producer.inputs
        if mask.op is ops.And:
            operands = tuple([x for x in operands if not _is_always_true(x, 4)])
        if mask.op not in (ops.And, ops.Expand) or len(operands) != 1:
            break
        (mask,) = operands
    if mask.dtype != BOOL or mask.shape[-2:-1] != (1,):
        return None
    length = mask.shape[-1]
    while mask.op in (ops.Reshape, ops.Cast, ops.Identity):
        (mask,) = mask.producer.inputs
    return mask if mask.op is ops.Input and mask.shape[1:] == (length,) else None


def _is_always_true(x: Value, depth: int) -> bool:
    """Such as `arange(length) >= 0`, from which `transformers` starts a mask."""
    if x.op in (ops.And, ops.Reshape, ops.Expand) and depth:
        return all(_is_always_true(operand, depth - 1) for operand in x.producer.inputs)
    if x.op is ops.GreaterOrEqual and x.producer.inputs[1].scalar == 0:
        places = ops.progression_of(x.producer.inputs[0])
        return bool(places and (ends := places.bounds()) and at_most(0, ends[0]))
    return x.const is not None and bool(x.const.numpy().all())
