"""Pixel shuffle and its inverse."""

from __future__ import annotations

import numpy as np

from nnconv import Builder, Node, Value, ops, rule
from nnconv.sizes import is_fixed

# For each order of six axes: the op, its `blocks_first`, and the two axes that hold the block.
_SHUFFLES = {
    (0, 3, 4, 1, 5, 2): (ops.DepthToSpace, True, (1, 2)),
    (0, 1, 4, 2, 5, 3): (ops.DepthToSpace, False, (2, 3)),
    (0, 3, 5, 1, 2, 4): (ops.SpaceToDepth, True, (3, 5)),
    (0, 1, 3, 5, 2, 4): (ops.SpaceToDepth, False, (3, 5)),
}


@rule(ops.Transpose)
def pixel_shuffle(node: Node, build: Builder) -> Value | None:
    (cells,) = node.inputs
    if node.attrs["perm"] not in _SHUFFLES or cells.op is not ops.Reshape:
        return None
    op, blocks_first, (rows, columns) = _SHUFFLES[node.attrs["perm"]]
    (x,), block = cells.producer.inputs, cells.shape[rows]
    if not is_fixed(block) or block != cells.shape[columns] or x.dtype != np.float32:
        return None
    if x.rank != 4 or not build.graph.can_run(op):
        return None
    if not all(user.op is ops.Reshape for user, _ in node.output.uses):
        return None
    batch, a, b, c, d, e = cells.shape
    image = (batch, a * b * c, d, e) if op is ops.DepthToSpace else (batch, a, b * c, d * e)
    attrs = {"block": block, "blocks_first": blocks_first}
    y = build.emit(op, [build.reshape(x, image)], attrs)[0]
    return build.reshape(y, node.output.shape)
