"""The graph as networkx sees it.

The MultiDiGraph reads its adjacency straight from the operands and the use index, so it is always
current and cannot disagree with them. It is in a module of its own because importing networkx takes
as long as converting a small model.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import networkx

if TYPE_CHECKING:
    from nnconv.ir.node import Node

Edges = dict["Node", dict[int, dict[str, Any]]]


class _PerNode(Mapping["Node", Any]):
    def __init__(self, nodes: Collection[Node], describe: Callable[[Node], Any]) -> None:
        self._nodes = nodes
        self._describe = describe

    def __getitem__(self, node: Node) -> Any:
        if node not in self._nodes:
            raise KeyError(node)
        return self._describe(node)

    def __contains__(self, node: object) -> bool:
        return node in self._nodes

    def __iter__(self) -> Iterator[Node]:
        return iter(self._nodes)

    def __len__(self) -> int:
        return len(self._nodes)


def _successors(node: Node) -> Edges:
    edges: Edges = {}
    for value in node.outputs:
        for user, position in value.uses:
            edges.setdefault(user, {})[position] = {"value": value}
    return edges


def _predecessors(node: Node) -> Edges:
    edges: Edges = {}
    for position, value in enumerate(node.inputs):
        edges.setdefault(value.producer, {})[position] = {"value": value}
    return edges


def view_of(nodes: Collection[Node]) -> networkx.MultiDiGraph[Node]:
    # These are the attributes that networkx's own graph views replace.
    view: Any = networkx.freeze(networkx.MultiDiGraph())
    view._node = _PerNode(nodes, lambda node: {"op": node.op.name, "name": node.name})
    view._succ = _PerNode(nodes, _successors)
    view._pred = _PerNode(nodes, _predecessors)
    view.__networkx_cache__ = None
    return view
