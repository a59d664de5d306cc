"""Moves a value into float16's range by a power of two, which is exact and costs nothing.

next(relu(layer(x, w, b)), v)  ->  next(relu(layer(x, w * k, b * k)), v / k)
"""

from __future__ import annotations

from math import log2

from nnconv import ops
from nnconv.ir import FLOAT32, Graph, Node, Trait, Value
from nnconv.precision.inputs import is_weighted

_LARGE_PEAK = 256
"""Where a peak that is too large goes. One that is too small goes to 1."""
_MAX_EXPONENT = 40
# For these, f(x * k) = f(x) * k.
PROPORTIONAL = (ops.Relu, ops.LeakyRelu, ops.MaxPool, ops.AveragePool, ops.GlobalPool, ops.Resize)


class Rescaling:
    def __init__(self) -> None:
        self.factors: dict[Node, tuple[float, float]] = {}
        """Those of each layer's kernel and bias."""
        self.changed: set[Node] = set()
        """The nodes whose results are no longer the source's."""

    def apply(self, graph: Graph, value: Value, peak: float) -> None:
        """Does nothing unless the value lies between layers that can take the factor."""
        giver = value.producer
        activation = ops.steps_of(giver)[1]
        if not _has_weights(giver) or (activation and activation.op not in PROPORTIONAL):
            return
        carriers, takers, pending = {giver}, set(), [value]
        while pending:
            for user in pending.pop().users:
                if _has_weights(user):
                    takers.add(user)
                elif len(user.inputs) == 1 and _is_proportional(user):
                    carriers.add(user)
                    pending += user.outputs
                else:
                    return
        exponent = round(log2((_LARGE_PEAK if peak > 1 else 1) / peak))
        if abs(exponent) > _MAX_EXPONENT:
            return
        self.changed |= carriers
        self._scale(graph, giver, 2.0**exponent, 2.0**exponent)
        for taker in takers:
            self._scale(graph, taker, 2.0**-exponent, 1)

    def _scale(self, graph: Graph, node: Node, *factors: float) -> None:
        x, *weights = node.inputs
        scaled = [weight.producer.attrs["value"].scaled(k) for weight, k in zip(weights, factors)]
        graph.update(node, [x, *map(graph.add_constant, scaled)])
        kernel, bias = self.factors.get(node, (1, 1))
        self.factors[node] = kernel * factors[0], bias * factors[1]


def _has_weights(node: Node) -> bool:
    return is_weighted(node) and all(x.const and x.dtype == FLOAT32 for x in node.inputs[1:])


def _is_proportional(node: Node) -> bool:
    is_zero_pad = node.op is ops.Pad and not node.attrs["value"]
    return node.op in PROPORTIONAL or Trait.MOVES_DATA in node.op.traits or is_zero_pad
