"""The types of a source's tensors, which are found by lifting it."""

from __future__ import annotations

from nnconv import formats
from nnconv.errors import ModelError, UnsupportedError
from nnconv.ir import Graph, Type, Value

Types = dict[Value, Type]


def source_types(graph: Graph) -> Types:
    """Either part of a type is None after a layer that nnconv does not know."""
    format = formats.source_format(graph)
    lifted = format.lift_for_types(graph) if format.lift_for_types else format.lift(graph, None)
    return types_in(lifted, graph)


def known_types(graph: Graph) -> Types:
    """None at all for a faulty model, which the user may be about to repair."""
    try:
        return source_types(graph)
    except (ModelError, UnsupportedError):
        return {}


def types_in(lifted: Graph, graph: Graph) -> Types:
    counterparts = lifted.counterparts
    return {value: counterparts.get(value, value).type for node in graph for value in node.outputs}
