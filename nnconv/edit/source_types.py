"""The types of a source's tensors, which are found by lifting it."""

from __future__ import annotations

from nnconv import formats
from nnconv.ir import Graph, Target, Type, Value


def source_types(graph: Graph) -> dict[Value, Type]:
    """Either part of a type is None after a layer that nnconv does not know."""
    as_it_is = Target(graph.info.source_format, (), (), lambda layer, activation: False, "none")
    lifted = formats.source_format(graph.info.source_format).lift(graph, as_it_is)
    return {
        value: lifted.counterparts[value].type if value in lifted.counterparts else value.type
        for node in graph
        for value in node.outputs
    }
