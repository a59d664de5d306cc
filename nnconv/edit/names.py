"""The tensors and layers of a graph by name, kept so that no edit has to visit every node."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from itertools import takewhile
from typing import TypeVar

from nnconv.ir import Graph, Node, Op, Port, Value

Item = TypeVar("Item")

DELETED = Op("Deleted", "edit", lifter=lambda target: lambda node, counterpart, build: None)
"""Stands for a deleted node until later edits have rewired whatever read it. It has no type."""


class _View(Mapping[str, Item]):
    def __init__(self, find: Callable[[str], Item | None], names: Callable[[], list[str]]) -> None:
        self._find, self._names = find, names

    def __getitem__(self, name: str) -> Item:
        if (item := self._find(name)) is None:
            raise KeyError(name)
        return item

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._names() if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


class Names:
    """It finds added and erased nodes by itself. One whose names change later needs `note`."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._seen: set[Node] = set()
        self._holders: dict[str, list[Node]] = {}
        """The nodes that have had a name, as their own or an output's."""
        self._last_position = 0
        self._ports: object = None
        self._outputs: dict[str, int] = {}
        self.tensors: Mapping[str, Value] = _View(self._tensor, self._all)
        self.layers: Mapping[str, Node] = _View(self._layer, self._all)

    def note(self, node: Node) -> None:
        self._catch_up()
        self._add(node)

    def outputs(self) -> Mapping[str, int]:
        """The position of each of the model's outputs."""
        if (ports := self._graph.sink.attrs["ports"]) is not self._ports:
            self._ports, self._outputs = ports, {port.name: i for i, port in enumerate(ports)}
        return self._outputs

    def add_output(self, value: Value, port: Port) -> None:
        self.outputs()
        self._outputs[port.name] = len(self._graph.outputs)
        self._graph.add_output(value, port)
        self._ports = self._graph.sink.attrs["ports"]

    def last_position(self) -> int:
        self._catch_up()
        return self._last_position

    def _catch_up(self) -> None:
        new = takewhile(lambda node: node not in self._seen, self._graph.newest_first())
        for node in reversed(list(new)):
            self._add(node)

    def _add(self, node: Node) -> None:
        self._seen.add(node)
        self._last_position = max(self._last_position, node.position)
        for name in (node.name, *[value.label.name for value in node.outputs if value.label]):
            self._holders.setdefault(name, []).append(node)

    def _all(self) -> list[str]:
        self._catch_up()
        return [*dict.fromkeys([*self._holders, *self.outputs()])]

    def _nodes(self, name: str) -> Iterator[Node]:
        self._catch_up()
        return (node for node in reversed(self._holders.get(name, ())) if node in self._graph)

    def _tensor(self, name: str) -> Value | None:
        if name in self.outputs():
            return self._graph.outputs[self.outputs()[name]]
        values = (value for node in self._nodes(name) for value in node.outputs)
        return next((value for value in values if value.label and value.label.name == name), None)

    def _layer(self, name: str) -> Node | None:
        layers = (node for node in self._nodes(name) if node.origins and node.op is not DELETED)
        return next((node for node in layers if node.name == name), None)
