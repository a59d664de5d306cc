"""Scaled dot-product attention, and the rotary embedding of positions.

A mask is an optional last operand, added to the scores.
"""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import TYPE_CHECKING

from nnconv.ir import Shape, Trait, Type, Value
from nnconv.ir.types import broadcast, differ, same_size
from nnconv.ops.define import op, require
from nnconv.ops.library.attention import band_mask, join_heads, mask_scores, split_heads
from nnconv.ops.merged import RowProducts
from nnconv.ops.movement import Transpose
from nnconv.sizes import is_fixed

if TYPE_CHECKING:
    from nnconv.ops.builder import Builder


def is_grouped(q: Value, x: Value) -> bool:
    """Whether each head of these keys or values serves several heads of the queries."""
    if min(q.rank, x.rank) < 3:
        return False
    heads, groups = q.shape[-3], x.shape[-3]
    return is_fixed(heads) and is_fixed(groups) and 1 < groups < heads and heads % groups == 0


def _leading_axes(q: Value, x: Value) -> Shape:
    return (*x.shape[:-3], q.shape[-3]) if is_grouped(q, x) else x.shape[:-2]


def _by_group(build: Builder, multiply: Callable[..., Value], a: Value, b: Value) -> Value:
    """The heads of a group become rows of one matrix, so that `b` is never repeated."""
    if not is_grouped(a, b):
        return multiply(a, b)
    *outer, heads, rows, width = a.shape
    groups = b.shape[-3]
    y = multiply(build.reshape(a, (*outer, groups, heads // groups * rows, width)), b)
    return build.reshape(y, (*y.shape[:-3], heads, rows, y.shape[-1]))


def attention_weights(build: Builder, q: Value, k: Value, *mask: Value, scale: float) -> Value:
    """(..., queries, keys)"""
    q = q if scale == 1 else build.Mul(q, scale)
    return _normalised(build, _by_group(build, build.MatMul, q, build.move_axis(k, -1, -2)), *mask)


def _normalised(build: Builder, scores: Value, *mask: Value) -> Value:
    scores = build.Add(scores, *mask) if mask else scores
    return build.Softmax(scores, axis=scores.rank - 1)


def causal_mask(build: Builder, q: Value, k: Value, *mask: Value) -> Value:
    """What to add to the scores of causal attention, with any further mask."""
    allowed = build.squeeze(band_mask(build, q.shape[-2], k.shape[-2], True, None), [0])
    scores = mask_scores(build, allowed, -inf, q.dtype)
    return build.Add(*mask, scores) if mask else scores


def _attention(
    build: Builder, q: Value, k: Value, v: Value, *mask: Value, scale: float, causal: bool
) -> Value:
    masks = [causal_mask(build, q, k, *mask)] if causal else mask
    if k.op is Transpose or not build.graph.can_run(RowProducts):  # two transposes become one
        weights = attention_weights(build, q, k, *masks, scale=scale)
    else:
        q = q if scale == 1 else build.Mul(q, scale)
        weights = _normalised(build, _by_group(build, build.RowProducts, q, k), *masks)
    return _by_group(build, build.MatMul, weights, v)


@op(expand=_attention)
def Attention(
    q: Value, k: Value, v: Value, *mask: Value, scale: float, causal: bool = False
) -> Type:
    """softmax(q @ k.T * scale + mask) @ v

    q is (..., queries, width), k (..., keys, width) and v (..., keys, outputs). The one optional
    mask broadcasts to (..., queries, keys). Leading axes broadcast, and the result is (...,
    queries, outputs). The last leading axis counts heads, and k and v may have a divisor of q's
    number: each then serves that many heads in a row. With `causal`, query i sees only the keys
    0 to i.
    """
    require(min(q.rank, k.rank, v.rank) >= 2, "its operands must be matrices")
    same_size(q.shape[-1], k.shape[-1], "the widths of its queries and keys")
    keys = same_size(k.shape[-2], v.shape[-2], "the lengths of its keys and values")
    outer = broadcast([_leading_axes(q, x) for x in (q, k, v)])
    scores = broadcast([(*outer, q.shape[-2], keys), *[x.shape for x in mask]])
    fits = not any(map(differ, scores[-2:], (q.shape[-2], keys)))
    require(fits, "its mask has more queries or keys than it has")
    return Type(q.dtype, (*scores[:-2], q.shape[-2], v.shape[-1]))


def _rotated(build: Builder, x: Value, cos: Value, sin: Value, interleaved: bool) -> Value:
    """x * cos + (x with the two of each pair swapped) * sin, on tables of x's width.

    Layers with the same positions then share the work on the tables.
    """
    half = x.shape[-1] // 2

    def joined(first: Value, second: Value) -> Value:
        if not interleaved:
            return build.concat([first, second], -1)
        pairs = build.concat([build.unsqueeze(part, [-1]) for part in (first, second)], -1)
        return build.reshape(pairs, (*first.shape[:-1], 2 * half))

    if interleaved:
        columns = build.split(build.reshape(x, (*x.shape[:-1], half, 2)), -1, [1, 1])
        a, b = (build.squeeze(column, [-1]) for column in columns)
    else:
        a, b = build.split(x, -1, [half, half])
    straight = build.Mul(x, joined(cos, cos))
    return build.Add(straight, build.Mul(joined(b, a), joined(build.Neg(sin), sin)))


@op(expand=_rotated)
def RotaryEmbedding(x: Value, cos: Value, sin: Value, *, interleaved: bool = False) -> Type:
    """Turns each pair (a, b) of the last axis into (a * cos - b * sin, a * sin + b * cos).

    x is (..., steps, width). cos and sin are (..., width / 2) and broadcast to x's other axes.
    Element i is paired with element i + width / 2 or, if `interleaved`, 2i with 2i + 1.
    """
    width = x.shape[-1]
    require(is_fixed(width) and width % 2 == 0, "its width must be fixed and even")
    for table in (cos, sin):
        require(0 < table.rank <= x.rank, "its tables have the wrong number of axes")
        same_size(table.shape[-1], width // 2, "the width of its tables and half of its own")
    outer = broadcast([operand.shape[:-1] for operand in (x, cos, sin)])
    require(not any(map(differ, outer, x.shape)), "its tables are larger than its input")
    return x.type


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
