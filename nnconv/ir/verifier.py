"""Checks that a graph is well formed."""

from __future__ import annotations

import networkx

from nnconv.errors import NnconvError, PassError
from nnconv.ir.graph import Graph
from nnconv.ir.node import CONSTANT, INPUT, Node
from nnconv.ir.types import Type


def verify(graph: Graph) -> None:
    """Raise a PassError that names the first node that is wrong."""
    for node in graph:
        if fault := _index_fault(graph, node) or type_fault(node):
            raise PassError(f"{node.op} node {node.name!r} {fault}")
    if {node for node in graph if node.op is INPUT} != {value.producer for value in graph.inputs}:
        raise PassError("the graph's list of inputs does not match its Input nodes")
    if len(graph.outputs) != len(graph.output_ports):
        raise PassError("the graph's outputs do not match their names")
    operands = {(v.producer, node, at) for node in graph for at, v in enumerate(node.inputs)}
    if operands != set(graph.nx.edges(keys=True)):
        raise PassError("the graph's edges do not match its operands")
    if not networkx.is_directed_acyclic_graph(graph.nx):
        names = [edge[0].name for edge in networkx.find_cycle(graph.nx)]
        raise PassError(f"the graph has a cycle through {', '.join(map(repr, names))}")


def _index_fault(graph: Graph, node: Node) -> str | None:
    for position, value in enumerate(node.inputs):
        if value.producer not in graph:
            return f"reads operand {position} from a node that is not in the graph"
        if (node, position) not in value.uses:
            return f"is missing from the uses of its operand {position}"
    for value in node.outputs:
        for user, position in value.uses:
            if user not in graph or user.inputs[position : position + 1] != (value,):
                return f"lists a use by {user.name!r} that does not exist"
    return None


def type_fault(node: Node) -> str | None:
    """What is wrong with a node's operands, attributes or results, if anything."""
    if node.op is CONSTANT:
        inferred = [Type(node.attrs["value"].dtype, node.attrs["value"].shape)]
    elif node.op.infer is None:
        return None
    else:
        try:
            inferred = node.op.apply(node.inputs, node.attrs)[1]
        except (NnconvError, TypeError, ValueError, IndexError) as error:
            return f"is invalid: {error}"
    if len(inferred) != len(node.outputs):
        return f"has {len(node.outputs)} outputs instead of {len(inferred)}"
    for value, type in zip(node.outputs, inferred):
        if value.type.contradicts(type):
            return f"gives {type}, but is recorded as giving {value.type}"
    return None
