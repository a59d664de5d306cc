"""Attention and rotary embedding as one layer each, where ncnn's have room for them."""

from __future__ import annotations

from nnconv import ops
from nnconv.formats.ncnn.file.vocabulary import LARGEST, Param
from nnconv.formats.ncnn.lower.net import Net, decomposes, expands_if, lowers, weight_of
from nnconv.formats.ncnn.lower.releases import note_release
from nnconv.ir import Node, Shape, Value
from nnconv.ir.types import with_rank
from nnconv.passes.general.legalize import expand
from nnconv.rewrite import Replacement
from nnconv.sizes import product


@decomposes(ops.MultiHeadAttention)
def unusual_attention(node: Node, build: ops.Builder) -> Replacement:
    """ncnn's layer has one head size, gives the width that it takes, and needs a full mask."""
    q, k = node.inputs[:2]
    parameters, masks = node.inputs[3:11], node.inputs[11:]
    if (
        node.output.shape != (1, *q.shape[1:])
        or parameters[0].shape[0] != parameters[4].shape[0]
        or any(value.const is None for value in parameters)
    ):
        return expand(node, build)
    for mask in masks:
        full = (*with_rank(mask.shape, 4)[:2], q.shape[1], k.shape[1])
        if mask.shape != full:
            return build.like(node, *node.inputs[:11], build.broadcast_to(mask, full))
    return None


@lowers(ops.MultiHeadAttention)
def attention(
    net: Net, node: Node, q: Value, k: Value, v: Value, *rest: Value, heads: int, scale: float
) -> Value:
    weights = [weight_of(value, tagged=value.rank == 2) for value in rest[:8]]
    data = [q, k, v] if k is not v else [q, k] if q is not k else [q]
    blobs = [net.blob(x, x.shape[1:]) for x in data]
    # Old runtimes do not repeat a 3-D mask over the heads.
    blobs += [net.blob(mask, mask.shape[2 if mask.shape[1] == 1 else 1 :]) for mask in rest[8:]]
    query, key, value = (weight.tensor for weight in weights[:6:2])
    params: dict[int, Param] = {0: query.shape[0], 1: heads, 2: query.size, 3: key.shape[1]}
    params |= {4: value.shape[1], 5: len(rest[8:]), 6: float(scale)}
    return net.layer("MultiHeadAttention", blobs, q.shape[1:], params, weights)


def _stack(x: Value) -> Shape:
    """The shape of a blob with one matrix in each channel."""
    return (product(x.shape[:-2]), *x.shape[-2:])


def _suits_sdpa(node: Node) -> bool:
    q, k, v, *masks = node.inputs
    stack, keys = node.output.shape[:-2], with_rank(k.shape, node.output.rank)[:-2]
    shares_all = product(keys) == 1
    return (
        node.attrs["scale"] > 0  # it takes 0 for the usual scale
        and q.shape[-2] != 1  # a single query is faster in steps, which take a group at once
        and product(q.shape[:-2]) == product(stack)
        and with_rank(v.shape, node.output.rank)[:-2] == keys
        and (shares_all or keys[:-1] == stack[:-1])
        and all(product(mask.shape[:-2]) in (1, product(stack)) for mask in masks)
    )


@decomposes(ops.Attention)
def unusual_dot_product(node: Node, build: ops.Builder) -> Replacement:
    """SDPA has no causal form, and repeats its mask over nothing but the heads."""
    if not build.graph.can_run(ops.Attention):
        return None
    if not _suits_sdpa(node):
        return expand(node, build)
    q, k, v, *masks = node.inputs
    if node.attrs["causal"]:
        return build.like(node, q, k, v, ops.causal_mask(build, q, k, *masks), causal=False)
    # It divides the mask by the scale. Were that to overflow, a row could be all -inf, and so NaN.
    floor = -LARGEST / 4 * min(node.attrs["scale"], 1)
    for mask in masks:
        full = (*mask.shape[:-2], q.shape[-2], k.shape[-2])
        if mask.shape != full or not _stays_above(mask, 2 * floor):
            if mask.const is None:
                bounded = build.Clip(mask, low=floor, high=LARGEST)
            else:
                bounded = build.constant(mask.const.numpy().clip(floor))
            return build.like(node, q, k, v, build.broadcast_to(bounded, full))
    return None


def _stays_above(mask: Value, floor: float) -> bool:
    while mask.op in (ops.Expand, ops.Reshape, ops.Tile, ops.Transpose, ops.Identity):
        mask = mask.producer.inputs[0]
    if mask.const is not None:
        return not (mask.const.numpy() < floor).any()
    return mask.op is ops.Clip and mask.producer.attrs["low"] >= floor


@lowers(ops.Attention)
def dot_product(
    net: Net, node: Node, q: Value, k: Value, v: Value, *masks: Value, scale: float, causal: bool
) -> Value:
    blobs = [net.blob(x, _stack(x)) for x in (q, k, v)]
    for mask in masks:
        is_shared = product(mask.shape[:-2]) == 1 and net.held(mask) != _stack(mask)
        blobs.append(net.blob(mask, mask.shape[-2:] if is_shared else _stack(mask)))
    y = net.layer("SDPA", blobs, _stack(node.output), {5: len(masks), 6: float(scale)})
    note_release(net.graph, y.producer)
    return y


@expands_if(ops.RotaryEmbedding)
def has_unusual_tables(node: Node) -> bool:
    """RotaryEmbed takes one row of each table for each step, the same for all heads."""
    x, *tables = node.inputs
    return x.rank < 2 or any(
        table.shape[-2:-1] != x.shape[-2:-1] or product(table.shape[:-2]) != 1 for table in tables
    )


@lowers(ops.RotaryEmbedding)
def rotary(net: Net, node: Node, x: Value, *tables: Value, interleaved: bool) -> Value:
    blobs = [net.blob(x, _stack(x)), *[net.blob(table, table.shape[-2:]) for table in tables]]
    y = net.layer("RotaryEmbed", blobs, params={0: int(interleaved)})
    note_release(net.graph, y.producer)
    return y
