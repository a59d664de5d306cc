"""Lowers for a format whose writer takes core ops."""

from __future__ import annotations

from nnconv.errors import UnsupportedError
from nnconv.ir import Graph
from nnconv.rewrite import raise_refusals


def lower(graph: Graph) -> Graph:
    target = graph.target
    assert target is not None
    for node in graph:
        if node.refusal or (node.inputs and node.op.domain):  # never lifted, and a refusal says why
            continue
        if node.inputs and node.outputs and not graph.can_run(node.op):
            node.refusal = UnsupportedError(f"{target.name} has no layer for {node.op}")
        elif lacking := [value.dtype for value in node.outputs if not target.holds(value.dtype)]:
            node.refusal = UnsupportedError(f"{target.name} has no tensors of {lacking[0]}")
    raise_refusals(graph)
    return graph
