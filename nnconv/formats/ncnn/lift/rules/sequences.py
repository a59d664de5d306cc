"""Recurrent and attention layers."""

from __future__ import annotations

from math import sqrt

import numpy as np

from nnconv import ops
from nnconv.formats.ncnn.file.layouts import GATES
from nnconv.formats.ncnn.file.vocabulary import DIRECTIONS, GATE_ORDERS
from nnconv.formats.ncnn.lift.registry import NcnnNode, blob_rank, exact, lifts
from nnconv.ir import Value
from nnconv.ops import Builder
from nnconv.ops.builder import Operand
from nnconv.ops.library.indexing import reorder_gates
from nnconv.ops.recurrent import state_names
from nnconv.sizes import fixed, is_fixed
from nnconv.tensor import Tensor

_DIRECTIONS = {code: name for name, code in DIRECTIONS.items()}


@lifts(*GATES, stays=True)
def recurrent(layer: NcnnNode, build: Builder, x: Value, *states: Value) -> list[Value]:
    blob_rank(x, 2)
    exact("projection" not in layer.arrays, "it projects its state")
    layer.read |= {1, 3}
    cell, units, count = (
        layer.kind.lower(),
        layer(0),
        2 if layer(2) == DIRECTIONS["bidirectional"] else 1,
    )
    order, names = GATE_ORDERS[cell], state_names(cell)
    exact(len(states) in (0, len(names)), "it is given only part of its state")
    exact(layer.outputs in (1, 1 + len(names)), "it gives only part of its state")

    def matrix(role: str) -> Tensor:
        return reorder_gates(layer.weight(role, count, len(order) * units, -1), order, 1)

    stored = layer.weight("bias", count, -1, units).numpy()
    bias = np.zeros((count, 2, len(order), units), np.float32)
    bias[:, 0] = stored[:, order]
    if cell == "gru":  # the candidate's second bias, which the reset gate scales
        bias[:, 1, 2] = stored[:, 3]
    operands: list[Operand] = [x, matrix("weight"), matrix("recurrence"), bias.reshape(count, -1)]
    attrs = {
        "cell": cell,
        "activations": (ops.USUAL_ACTIVATIONS[cell],) * count,
        "direction": _DIRECTIONS[layer(2)],
        "extras": tuple(names) if states else (),
        "reset_after": cell == "gru",
    }
    given = [build.reshape(state, (1, count, units)) for state in states]
    y, *last = build.emit(ops.Recurrent, [*operands, *given], attrs)
    return [build.reshape(y, (*x.shape[:2], count * units)), *last][: layer.outputs]


@lifts("MultiHeadAttention", stays=True)
def attention(layer: NcnnNode, build: Builder, *blobs: Value) -> Value:
    embed, heads = layer(0), layer(1, 1)
    layer.read |= {2, 3, 4}
    data, masks = (blobs[:-1], blobs[-1:]) if layer(5) else (blobs, ())
    q, k, v = (*data, *[data[-1]] * (3 - len(data)))
    for x in data:
        blob_rank(x, 2)
    parameters = []
    for name in ("q", "k", "v", "out"):
        bias = layer.weight(f"{name}_bias")
        parameters += [layer.weight(f"{name}_weight", bias.size, -1), bias]
    masks = tuple(build.unsqueeze(mask, range(4 - mask.rank)) for mask in masks)
    scale = layer.number(6, 1 / sqrt(embed // heads))
    return build.MultiHeadAttention(q, k, v, *parameters, *masks, heads=heads, scale=scale)


@lifts("SDPA", stays=True)
def dot_product(
    layer: NcnnNode, build: Builder, q: Value, k: Value, v: Value, *rest: Value
) -> Value:
    exact(not layer(7), "the layout of its cache depends on the processor")
    for x in (q, k, v):
        blob_rank(x, 3)
    masks = [build.unsqueeze(mask, range(4 - mask.rank)) for mask in rest[: layer(5)]]
    for mask in masks:
        exact(mask.shape[2:] == (q.shape[2], k.shape[2]), "its mask may not fit its scores")
    exact(is_fixed(q.shape[3]), "the width of its heads is free")
    scale = layer.number(6, 0.0) or 1 / sqrt(fixed(q.shape[3], "its width"))
    return build.Attention(q, k, v, *masks, scale=scale)


@lifts("RotaryEmbed", stays=True)
def rotary(layer: NcnnNode, build: Builder, x: Value, cos: Value, sin: Value) -> Value:
    blob_rank(x, 3)
    for table in (cos, sin):
        blob_rank(table, 2)
        exact(table.shape[2] * 2 == x.shape[3], "releases differ on tables of another width")
        exact(table.shape[1] == x.shape[2], "its tables may have more rows than it has steps")
    return build.RotaryEmbedding(x, cos, sin, interleaved=bool(layer(0)))
