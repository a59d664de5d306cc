"""Sums of several blobs."""

from __future__ import annotations

from nnconv import ops
from nnconv.formats.ncnn.file.vocabulary import Param
from nnconv.formats.ncnn.lower.lowering import lowers
from nnconv.formats.ncnn.lower.net import Net
from nnconv.ir import Node, Value

_SUM = 1


@lowers(ops.WeightedSum)
def weighted_sum(net: Net, node: Node, *terms: Value, factors: tuple[float, ...]) -> Value:
    first = net.blob(terms[0])
    params: dict[int, Param] = (
        {0: _SUM} if set(factors) == {1} else {0: _SUM, 1: list(map(float, factors))}
    )
    blobs = [first, *[net.blob(term, first.shape) for term in terms[1:]]]
    return net.layer("Eltwise", blobs, params=params)
