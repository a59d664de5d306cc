"""Attention and rotary position embeddings."""

from __future__ import annotations

from functools import reduce
from math import inf

from nnconv import ops
from nnconv.formats.onnx.context import OnnxNode
from nnconv.formats.onnx.registry import onnx_op, spelt_out
from nnconv.ir import BOOL, Value
from nnconv.ir.sizes import fixed
from nnconv.ops import Builder, indexing
from nnconv.ops.infinities import is_masked_out


def _split_heads(build: Builder, x: Value, heads: int) -> Value:
    """To (batch, heads, steps, width)."""
    if x.rank == 4:
        return x
    return build.transpose(
        build.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), (0, 2, 1, 3)
    )


def _join_heads(build: Builder, x: Value) -> Value:
    batch, heads, steps, width = x.shape
    return build.reshape(build.transpose(x, (0, 2, 1, 3)), (batch, steps, heads * width))


def _additive(build: Builder, mask: Value, like: Value) -> Value:
    if mask.dtype != BOOL:
        return build.cast(mask, like.dtype)
    return build.Where(mask, build.constant(0, like.dtype), -inf)


@onnx_op("Attention", ignores=("softmax_precision", "qk_matmul_output_mode"))
@spelt_out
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
    q = _split_heads(build, q, q_num_heads)
    k, v = (_split_heads(build, x, kv_num_heads) for x in (k, v))
    if past_k is not None and past_v is not None:
        k, v = build.concat([past_k, k], 2), build.concat([past_v, v], 2)
    present, queries, keys = [k, v], q.shape[2], k.shape[2]
    if k.shape[1] not in (1, q.shape[1]):
        k, v = (indexing.repeat(build, x, q.shape[1] // x.shape[1], 1) for x in (k, v))

    terms = []
    if mask is not None:
        bias = _additive(build, mask, q)
        if missing := fixed(keys - bias.shape[-1], "what its mask lacks of the keys"):
            bias = build.concat([bias, build.full((*bias.shape[:-1], missing), -inf, q.dtype)], -1)
        terms.append(bias)
    offset = build.size(0 if past_k is None else past_k.shape[2])
    if lengths is not None:
        lengths = build.reshape(lengths, (-1, 1, 1, 1))
        offset = build.Sub(lengths, build.size(queries))
        terms.append(_additive(build, build.Less(build.arange(keys), lengths), q))
    can_mask_a_row = bool(terms) or left_window_size >= 0
    for sign, reach in ((1, 0 if is_causal else right_window_size), (-1, left_window_size)):
        if reach >= 0:
            ahead = build.Sub(indexing.diagonal_offsets(build, queries, keys), offset)
            terms.append(_additive(build, build.LessOrEqual(build.Mul(ahead, sign), reach), q))
    masks = [reduce(build.Add, terms)] if terms else []
    if can_mask_a_row:  # such a row gives zeros
        is_empty = is_masked_out(build, masks[0], -1)
        can_mask_a_row = is_empty.const is None or bool(is_empty.const.numpy().any())
    if can_mask_a_row:
        masks = [build.Where(is_empty, 0, masks[0])]

    scale = fixed(q.shape[3], "the width of its heads") ** -0.5 if scale is None else scale
    if softcap:
        scores = build.Mul(build.MatMul(q, build.move_axis(k, -1, -2)), scale / softcap)
        scores = reduce(build.Add, masks, build.Mul(build.Tanh(scores), softcap))
        y = build.MatMul(build.Softmax(scores, axis=3), v)
    else:
        y = build.Attention(q, k, v, *masks, scale=scale)
    if can_mask_a_row:
        y = build.Mul(y, build.cast(build.Not(is_empty), y.dtype))
    return [_join_heads(build, y) if is_joined else y, *present]


@onnx_op("RotaryEmbedding")
@spelt_out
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
    heads = _split_heads(build, x, num_heads)
    width = heads.shape[3]
    half = (rotary_embedding_dim or width) // 2
    if positions is not None:
        cos, sin = (build.Gather(table, positions, axis=0) for table in (cos, sin))
    cos, sin = (build.unsqueeze(build.slice(table, 2, 0, half), [1]) for table in (cos, sin))
    spans: list[ops.Span] = [(0, half, 1), (half, 2 * half, 1)]
    if interleaved:
        spans = [(0, 2 * half, 2), (1, 2 * half, 2)]
    a, b = (build.slice(heads, 3, *span) for span in spans)
    turned = [
        build.Sub(build.Mul(a, cos), build.Mul(b, sin)),
        build.Add(build.Mul(a, sin), build.Mul(b, cos)),
    ]
    if interleaved:
        turned = [build.reshape(indexing.stack(build, turned, 4), (*a.shape[:3], 2 * half))]
    rest = [] if width == 2 * half else [build.slice(heads, 3, 2 * half, width)]
    y = build.concat(turned + rest, 3)
    return y if x.rank == 4 else _join_heads(build, y)
