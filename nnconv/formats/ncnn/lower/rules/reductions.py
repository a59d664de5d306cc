"""Reductions and global pools."""

from __future__ import annotations

from nnconv import ops
from nnconv.formats.backend.frames import framed
from nnconv.formats.ncnn.file.vocabulary import POOLING_LAYERS, Param
from nnconv.formats.ncnn.lower.net import Net, expands_if, lowers
from nnconv.ir import Node, Value
from nnconv.sizes import product

_REDUCTION_CODES = {"sum": 0, "mean": 3, "max": 4, "min": 5, "prod": 6}


@lowers(ops.Reduce)
def reduce(net: Net, node: Node, x: Value, kind: str, axes: tuple[int, ...]) -> Value:
    blob, frame = net.fitted(x, kinds=[axis in axes for axis in range(x.rank)])
    reduced = [index for index, group in enumerate(frame) if group and group[0] in axes]
    if not reduced:
        return blob
    params: dict[int, Param] = {0: _REDUCTION_CODES[kind], 1: 0, 3: reduced, 4: 1, 5: 1}
    return net.layer("Reduction", [blob], framed(node.output.shape, frame), params)


@lowers(ops.CumSum)
def cumulative_sum(net: Net, node: Node, x: Value, axis: int) -> Value:
    """CumulativeSum takes at most three axes."""
    outer, inner = product(x.shape[:axis]), product(x.shape[axis + 1 :])
    shape = (outer, x.shape[axis]) if inner == 1 else (outer, x.shape[axis], inner)
    return net.layer("CumulativeSum", [net.blob(x, shape)], params={0: 1})


@expands_if(ops.GlobalPool)
def is_pool_of_many(pool: Node) -> bool:
    (x,) = pool.inputs
    return x.shape[0] != 1 or x.rank - 2 not in POOLING_LAYERS


@lowers(ops.GlobalPool)
def global_pool(net: Net, node: Node, x: Value, kind: str) -> Value:
    blob = net.blob(x, x.shape[1:])
    params = {0: int(kind == "mean"), 4: 1}
    return net.layer(POOLING_LAYERS[x.rank - 2], [blob], x.shape[1:2], params)
