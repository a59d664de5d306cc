"""Attention as one layer, where ncnn's has room for it."""

from __future__ import annotations

from nnconv import ops
from nnconv.formats.ncnn.file.vocabulary import Param
from nnconv.formats.ncnn.lower.net import Net, decomposes, lowers, weight_of
from nnconv.ir import Node, Value
from nnconv.ir.types import with_rank
from nnconv.passes.general.legalize import expand
from nnconv.rewrite import Replacement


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
