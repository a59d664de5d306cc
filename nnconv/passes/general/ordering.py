"""`split` and `toposort`: prepare a graph for runtimes that run a plain list of layers."""

from __future__ import annotations

from nnconv import ops
from nnconv.ir import Graph
from nnconv.passes.manager.registry import register_pass


@register_pass("split")
def split(graph: Graph) -> None:
    """Give each user of a shared value its own branch."""
    for node in graph:
        if node.op is ops.Constant or node.op is ops.Fanout:
            continue
        for value in node.outputs:
            if len(value.uses) > 1:
                uses = list(value.uses)
                types = [value.type] * len(uses)
                fanout = graph.add(ops.Fanout, [value], {"count": len(uses)}, types, node.origins)
                fanout.position = node.position
                graph.redirect(zip(uses, fanout.outputs))


def unsplit(graph: Graph) -> None:
    for node in graph:
        if node.op is ops.Fanout:
            graph.redirect([(use, node.inputs[0]) for value in node.outputs for use in value.uses])
            graph.erase_if_dead(node)


@register_pass("toposort")
def toposort(graph: Graph) -> None:
    """Put producers before their users, otherwise keeping the source's order."""
    graph.sort()
