"""`split` and `toposort`: prepare a graph for runtimes that run a plain list of layers."""

from __future__ import annotations

from nnconv import Graph, Rewriter, ops, register_pass


@register_pass("split")
def split(graph: Graph) -> None:
    """Give each user of a shared value its own branch."""
    build = Rewriter(graph)
    for node in graph:
        if node.op is ops.Constant or node.op is ops.Fanout:
            continue
        for value in node.outputs:
            if len(uses := list(value.uses)) > 1:
                build.origins = node.origins
                branches = build.emit(ops.Fanout, [value], {"count": len(uses)})
                branches[0].producer.position = node.position
                build.redirect(zip(uses, branches))


@register_pass("toposort")
def toposort(graph: Graph) -> None:
    """Put producers before their users, otherwise keeping the source's order."""
    graph.sort()
