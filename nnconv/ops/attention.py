"""Scaled dot-product attention. A mask is an optional last operand, added to the scores."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nnconv.ir import Trait, Type, Value
from nnconv.ir.types import broadcast, differ, same_size
from nnconv.ops.define import op, require
from nnconv.ops.library.attention import join_heads, split_heads

if TYPE_CHECKING:
    from nnconv.ops.builder import Builder


def attention_weights(build: Builder, q: Value, k: Value, *mask: Value, scale: float) -> Value:
    """(..., queries, keys)"""
    scores = build.MatMul(q if scale == 1 else build.Mul(q, scale), build.move_axis(k, -1, -2))
    return build.Softmax(build.Add(scores, *mask) if mask else scores, axis=scores.rank - 1)


def _attention(build: Builder, q: Value, k: Value, v: Value, *mask: Value, scale: float) -> Value:
    return build.MatMul(attention_weights(build, q, k, *mask, scale=scale), v)


@op(expand=_attention)
def Attention(q: Value, k: Value, v: Value, *mask: Value, scale: float) -> Type:
    """softmax(q @ k.T * scale + mask) @ v

    q is (..., queries, width), k (..., keys, width) and v (..., keys, outputs). The one optional
    mask broadcasts to (..., queries, keys). Leading axes broadcast, and the result is (...,
    queries, outputs).
    """
    require(min(q.rank, k.rank, v.rank) >= 2, "its operands must be matrices")
    same_size(q.shape[-1], k.shape[-1], "the widths of its queries and keys")
    keys = same_size(k.shape[-2], v.shape[-2], "the lengths of its keys and values")
    outer = broadcast([x.shape[:-2] for x in (q, k, v)])
    scores = broadcast([(*outer, q.shape[-2], keys), *[x.shape for x in mask]])
    fits = not any(map(differ, scores[-2:], (q.shape[-2], keys)))
    require(fits, "its mask has more queries or keys than it has")
    return Type(q.dtype, (*scores[:-2], q.shape[-2], v.shape[-1]))


def _multi_head(build: Builder, *operands: Value, heads: int, scale: float) -> Value:
    projections = zip(operands[:3], operands[3:9:2], operands[4:9:2])
    split = [split_heads(build, build.Dense(*projection), heads) for projection in projections]
    y = build.Attention(*split, *operands[11:], scale=scale)
    return build.Dense(join_heads(build, y), *operands[9:11])


@op(Trait.KEEPS_AXES, data_operands=3, expand=_multi_head)
def MultiHeadAttention(
    q: Value, k: Value, v: Value, *rest: Value, heads: int, scale: float
) -> Type:
    """Attention with its projections, on q, k and v of (batch, steps, width).

    `rest` is a weight and a bias, as for Dense, for each of the queries, keys, values and result,
    and then perhaps a mask that broadcasts to (batch, heads, queries, keys). Each projection is cut
    into `heads` equal parts, and `scale` multiplies the scores.
    """
    require(q.rank == k.rank == v.rank == 3, "its inputs are not sequences")
    for x, weight in zip((q, k, v), rest[:6:2]):
        same_size(x.shape[2], weight.shape[1], "the widths of its input and its kernel")
        require(weight.shape[0] % heads == 0, "its heads do not divide its projections")
    keys = same_size(k.shape[1], v.shape[1], "the lengths of its keys and values")
    batch = broadcast([x.shape[:1] for x in (q, k, v)])
    scores = broadcast([(*batch, heads, q.shape[1], keys), *[x.shape for x in rest[8:]]])
    return Type(q.dtype, (scores[0], q.shape[1], rest[6].shape[0]))
