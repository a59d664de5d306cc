"""Attention and rotary position embeddings."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from math import inf

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.onnx.lift.registry import OnnxNode, onnx_op
from nnconv.ir import BOOL, Size, Value
from nnconv.ops import Builder
from nnconv.ops.define import require
from nnconv.ops.library import indexing
from nnconv.ops.library.attention import join_heads, mask_scores, split_heads
from nnconv.ops.library.infinities import is_masked_out
from nnconv.sizes import fixed


@onnx_op("Attention", ignores=("softmax_precision", "qk_matmul_output_mode"), decomposes=True)
def attention(
    node: OnnxNode,
    build: Builder,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_k: Value | None = None,
    past_v: Value | None = None,
    lengths: Value | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> list[Value]:
    is_joined = q.rank == 3
    q = split_heads(build, q, q_num_heads)
    k, v = (split_heads(build, x, kv_num_heads) for x in (k, v))
    if past_k is not None and past_v is not None:
        k, v = build.concat([past_k, k], 2), build.concat([past_v, v], 2)
    present, queries, keys = [k, v], q.shape[2], k.shape[2]
    if softcap > 0 and ops.is_grouped(q, k):
        k, v = (indexing.repeat(build, x, q.shape[1] // x.shape[1], 1) for x in (k, v))

    hiding = partial(mask_scores, build, score=-inf, dtype=q.dtype)
    terms = []
    if mask is not None:
        bias = hiding(mask) if mask.dtype == BOOL else build.cast(mask, q.dtype)
        if missing := fixed(keys - bias.shape[-1], "what its mask lacks of the keys"):
            bias = build.concat([bias, build.full((*bias.shape[:-1], missing), -inf, q.dtype)], -1)
        terms.append(bias)
    offset = build.size(0 if past_k is None else past_k.shape[2])
    if lengths is not None:
        lengths = build.reshape(lengths, (-1, 1, 1, 1))
        offset = build.Sub(lengths, build.size(queries))
        terms.append(hiding(build.Less(build.arange(keys), lengths)))
    can_mask_a_row = bool(terms) or left_window_size >= 0
    for sign, reach in ((1, 0 if is_causal else right_window_size), (-1, left_window_size)):
        if reach >= 0:
            ahead = build.Sub(indexing.diagonal_offsets(build, queries, keys), offset)
            terms.append(hiding(build.LessOrEqual(build.Mul(ahead, sign), reach)))
    masks = [reduce(build.Add, terms)] if terms else []
    if can_mask_a_row:  # such a row gives zeros
        is_empty = is_masked_out(build, masks[0], -1)
        can_mask_a_row = is_empty.const is None or bool(is_empty.const.numpy().any())
    if can_mask_a_row:
        masks = [build.Where(is_empty, 0, masks[0])]

    scale = fixed(q.shape[3], "the width of its heads") ** -0.5 if scale is None else scale
    if softcap > 0:
        scores = build.Mul(build.MatMul(q, build.move_axis(k, -1, -2)), scale / softcap)
        scores = reduce(build.Add, masks, build.Mul(build.Tanh(scores), softcap))
        y = build.MatMul(build.Softmax(scores, axis=3), v)
    else:
        y = build.Attention(q, k, v, *masks, scale=scale)
    if can_mask_a_row:
        y = build.Mul(y, build.cast(build.Not(is_empty), y.dtype))
    return [join_heads(build, y) if is_joined else y, *present]


def _attend_with_key_mask(
    build: Builder,
    projections: Sequence[Value],
    mask: Value | None,
    bias: Value | None,
    heads: int,
    scale: float,
    masked_score: float,
    is_causal: int,
) -> Value:
    """The mask has the length of each sequence, or a flag for each key or each pair."""
    q, k, v = (split_heads(build, x, heads) for x in projections)
    batch, queries, keys = q.shape[0], q.shape[2], k.shape[2]
    terms = [] if bias is None else [bias]
    if mask is not None:
        if mask.rank > 3 or mask.shape[0] != batch:
            raise UnsupportedError("its mask has a form that is not supported")
        if mask.rank == 1:
            is_kept = build.Less(build.arange(keys, mask.dtype), build.unsqueeze(mask, [1]))
        else:
            is_kept = build.Greater(mask, 0)
        scores = mask_scores(build, is_kept, masked_score, q.dtype)
        terms.append(build.unsqueeze(scores, range(1, 5 - scores.rank)))
    if is_causal:
        if queries != keys:
            raise UnsupportedError("it is causal, but its queries and keys may differ in number")
        ahead = indexing.diagonal_offsets(build, queries, keys)
        terms.append(mask_scores(build, build.LessOrEqual(ahead, 0), -inf, q.dtype))
    masks = [reduce(build.Add, terms)] if terms else []
    scale = scale or fixed(q.shape[3], "the width of its heads") ** -0.5
    return join_heads(build, build.Attention(q, k, v, *masks, scale=scale))


def _refuse_cache(*operands: Value | None) -> None:
    if any(operands):
        raise UnsupportedError("it has a cache of keys; convert the model before its optimisation")


@onnx_op("com.microsoft.Attention", decomposes=True)
def projected_attention(
    node: OnnxNode,
    build: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    score_bias: Value | None = None,
    *cache: Value | None,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Value:
    _refuse_cache(past, *cache)
    bias = bias or build.full(weight.shape[1:], 0, x.dtype)
    widths: Sequence[Size] = qkv_hidden_sizes or [weight.shape[1] // 3] * 3
    pairs = zip(build.split(weight, 1, widths), build.split(bias, 0, widths), strict=True)
    projections = [build.Dense(x, build.transpose(w, (1, 0)), b) for w, b in pairs]
    return _attend_with_key_mask(
        build, projections, mask, score_bias, num_heads, scale, mask_filter_value, unidirectional
    )


@onnx_op("com.microsoft.MultiHeadAttention", decomposes=True)
def multi_head_attention(
    node: OnnxNode,
    build: Builder,
    q: Value,
    k: Value | None = None,
    v: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    score_bias: Value | None = None,
    *cache: Value | None,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Value:
    _refuse_cache(*cache)
    if k is None or v is None or {q.rank, k.rank, v.rank} != {3}:
        raise UnsupportedError("its queries, keys and values are packed, or split into heads")
    projections = [q, k, v]
    if bias is not None:
        shifts = build.split(bias, 0, [x.shape[2] for x in projections])
        projections = list(map(build.Add, projections, shifts))
    return _attend_with_key_mask(
        build, projections, mask, score_bias, num_heads, scale, mask_filter_value, unidirectional
    )


@onnx_op("RotaryEmbedding", decomposes=True)
def rotary_embedding(
    node: OnnxNode,
    build: Builder,
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    heads = split_heads(build, x, num_heads)
    width = fixed(heads.shape[3], "the width of its heads")
    require(rotary_embedding_dim % 2 == 0, "it turns an odd number of elements")
    half = (rotary_embedding_dim or width) // 2
    if positions is not None:
        cos, sin = (build.Gather(table, positions, axis=0) for table in (cos, sin))
    cos, sin = (build.unsqueeze(build.slice(table, 2, 0, half), [1]) for table in (cos, sin))
    turned, *rest = build.split(heads, 3, [size for size in (2 * half, width - 2 * half) if size])
    turned = build.RotaryEmbedding(turned, cos, sin, interleaved=bool(interleaved))
    y = build.concat([turned, *rest], 3)
    return y if x.rank == 4 else join_heads(build, y)
