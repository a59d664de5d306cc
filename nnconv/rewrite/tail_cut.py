"""Proposes where to cut a model whose last steps cannot be converted."""

from __future__ import annotations

import shlex

from nnconv.ir import Graph, Node, Trait, Value

_MAX_PROPOSED = 32


def propose_cut(graph: Graph) -> str | None:
    """The `--outputs` option that leaves out the refused nodes and the little that follows."""
    order = graph.sorted()
    tail: set[Node] = set()
    for node in order:
        if node.refusal or any(value.producer in tail for value in node.inputs):
            tail.add(node)
    # The cut must fall between source layers, and those have named outputs.
    for node in reversed(order):
        if node in tail:
            tail.update(v.producer for v in node.inputs if v.producer.inputs and not v.label)
    kept_weight = sum(_weight(node) for node in order if node not in tail)
    if kept_weight <= sum(map(_weight, tail)):
        return None
    edge = {v: None for n in order if n in tail for v in n.inputs if v.producer not in tail}
    ends = [value for value in edge if value.producer.inputs and value.label]
    names = [v.label.name for v in ends if v.label and not _follows_from(v, edge)]
    if not 0 < len(names) <= _MAX_PROPOSED:
        return None
    return " ".join(f"--outputs {shlex.quote(name)}" for name in dict.fromkeys(names))


def _weight(node: Node) -> int:
    """Elements of the constants that a node reads. They tell a network from post-processing."""
    is_network = node.op.domain or Trait.ELEMENTWISE not in node.op.traits
    return sum(value.const.size for value in node.inputs if value.const) if is_network else 0


def _follows_from(value: Value, others: dict[Value, None]) -> bool:
    """Whether the value is a plain function of another, such as the best score of each box."""
    while len(value.producer.inputs) == 1:
        value = value.producer.inputs[0]
        if value in others:
            return bool(value.producer.inputs)
    return False
