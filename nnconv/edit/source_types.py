"""The types of a source's tensors, which are found by lifting it."""

from __future__ import annotations

from nnconv import formats
from nnconv.errors import ModelError, UnsupportedError
from nnconv.ir import Graph, Target, Type, Value

Types = dict[Value, Type]


def plain_target(name: str = "") -> Target:
    return Target(name, (), (), lambda layer, activation: False, "none")


def plainly_lifted(graph: Graph, target_name: str = "") -> Graph:
    """Lifted with the batch size left free. A refused layer stays in the graph."""
    return formats.source_format(graph.info.source_format).lift(graph, plain_target(target_name))


def source_types(graph: Graph) -> Types:
    """Either part of a type is None after a layer that nnconv does not know."""
    # For a target of its own format, a source keeps its element types and its rarer layers.
    return types_in(plainly_lifted(graph, graph.info.source_format), graph)


def known_types(graph: Graph) -> Types:
    """None at all for a faulty model, which the user may be about to repair."""
    try:
        return source_types(graph)
    except (ModelError, UnsupportedError):
        return {}


def types_in(lifted: Graph, graph: Graph) -> Types:
    counterparts = lifted.counterparts
    return {value: counterparts.get(value, value).type for node in graph for value in node.outputs}
