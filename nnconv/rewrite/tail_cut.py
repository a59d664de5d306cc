"""Proposes where to cut a model whose last steps cannot be converted."""

from __future__ import annotations

import shlex

from nnconv import ops
from nnconv.ir import Graph, Node, Trait, Value
from nnconv.rewrite.walks import downstream

_MAX_PROPOSED = 32
_MAX_DECODING_WEIGHTS = 64
"""A head may decode boxes with a tiny fixed convolution. A larger one is part of the network."""
_UNLIFTED_SHARE = 0.05
"""The constants of layers that were not lifted may be anchors, if they are few beside the rest."""


def propose_cut(graph: Graph) -> str | None:
    """The `--outputs` option that leaves out the refused nodes and the little that follows."""
    order = graph.sorted()
    tail = downstream(graph, [node for node in order if node.refusal])
    # The cut must fall between source layers, and those have named outputs.
    for node in reversed(order):
        if node in tail:
            tail.update(v.producer for v in node.inputs if v.producer.inputs and not v.label)
    if not _is_post_processing(tail, [node for node in order if node not in tail]):
        return None
    # What follows from sizes alone, such as a grid of anchors, is as good as a constant.
    from_data = downstream(graph, [user for value in graph.inputs for user in value.users])
    edge = {v: None for n in order if n in tail for v in n.inputs if v.producer not in tail}
    ends = [v for v in edge if v.producer in from_data and not _follows_from(v, edge)]
    ends += [value for value in graph.outputs if value in edge]
    names = dict.fromkeys(value.label.name for value in ends if value.label)
    if not 0 < len(names) <= _MAX_PROPOSED:
        return None
    return " ".join(f"--outputs {shlex.quote(name)}" for name in names)


def _is_post_processing(tail: set[Node], kept: list[Node]) -> bool:
    lifted = [node for node in tail if not node.op.domain]
    if any(_weight(node) > _MAX_DECODING_WEIGHTS for node in lifted if not node.refusal):
        return False
    kept_weight = sum(map(_weight, kept))
    unlifted = sum(_weight(node) for node in tail if node.op.domain and not node.refusal)
    return sum(map(_weight, tail)) < kept_weight and unlifted <= kept_weight * _UNLIFTED_SHARE


def _weight(node: Node) -> int:
    """Elements of the constants that a node reads. They tell a network from post-processing."""
    only_arranges = {Trait.ELEMENTWISE, Trait.MOVES_DATA} & set(node.op.traits)
    if only_arranges or node.op is ops.Gather:
        return 0
    return sum(v.const.size for v in node.inputs if v.const and v.const.dtype.kind == "f")


def _follows_from(value: Value, others: dict[Value, None]) -> bool:
    """Whether the value is a plain function of another, such as the best score of each box."""
    while len(value.producer.inputs) == 1:
        value = value.producer.inputs[0]
        if value in others:
            return bool(value.producer.inputs)
    return False
