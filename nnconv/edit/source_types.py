"""The types of a source's tensors, which are found by lifting it."""

from __future__ import annotations

from nnconv import formats
from nnconv.ir import Graph, Target, Type, Value


def plainly_lifted(graph: Graph, target_name: str = "") -> Graph:
    """Lifted with the batch size left free. A refused layer stays in the graph."""
    target = Target(target_name, (), (), lambda layer, activation: False, "none")
    return formats.source_format(graph.info.source_format).lift(graph, target)


def source_types(graph: Graph) -> dict[Value, Type]:
    """Either part of a type is None after a layer that nnconv does not know."""
    # For a target of its own format, a source keeps its element types and its rarer layers.
    counterparts = plainly_lifted(graph, graph.info.source_format).counterparts
    return {value: counterparts.get(value, value).type for node in graph for value in node.outputs}
