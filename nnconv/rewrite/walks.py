"""What lies before or after some nodes or values."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

import networkx

from nnconv.ir import Graph, Node

Item = TypeVar("Item", bound=Hashable)


def downstream(graph: Graph, nodes: Iterable[Node]) -> set[Node]:
    """These nodes and all that depend on them."""
    return set().union(*networkx.bfs_layers(graph.nx, list(set(nodes))))


def reachable(starts: Iterable[Item], step: Callable[[Item], Iterable[Item]]) -> list[Item]:
    """The starts and all that any number of steps leads to, each once, the nearest first."""
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for item in found:
        for other in step(item):
            if other not in seen:
                seen.add(other)
                found.append(other)
    return found
