"""Writes a node back as it was if no rule changed the core ops that it was lifted to."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from nnconv.ir import CONSTANT, Graph, Node, Op, Value
from nnconv.ops import Sizes


class _Known(NamedTuple):
    """A constant or a tensor of sizes. Its node may be long gone when the group is restored."""

    value: Value

    def is_held_by(self, value: Value) -> bool:
        return value.producer.attrs is self.value.producer.attrs

    def add_to(self, graph: Graph) -> Value:
        node = self.value.producer
        value = graph.add(node.op, (), node.attrs, [self.value.type], node.origins).output
        value.label = self.value.label
        return value


class _Inner(NamedTuple):
    member: int
    output: int


_Wire = _Known | _Inner | int
"""Where a value comes from; a number stands for that operand of the source node."""


class _LiftedNode:
    """One source node, and how the core nodes that stand for it were connected."""

    def __init__(self, source: Node, operands: Sequence[_Wire], results: Sequence[_Inner | None]):
        self.source = source
        self.operands = operands
        self.results = results
        self.members: list[tuple[Op, dict[str, Any], list[_Wire]]] = []


class _Membership(NamedTuple):
    group: _LiftedNode
    member: int


def _is_known(value: Value) -> bool:
    return value.op is CONSTANT or value.op is Sizes


def remember(source: Node, operands: Sequence[Value], results: Sequence[Value | None]) -> None:
    """Mark the nodes between a source node's operands and its results."""
    wires: dict[Value, _Wire] = {}
    for position, value in enumerate(operands):
        wires.setdefault(value, _Known(value) if _is_known(value) else position)
    given = [value for value in results if value is not None]
    if any(value in wires or _is_known(value) for value in given) or len(set(given)) < len(given):
        return
    members: dict[Node, int] = {}
    pending = list(given)
    while pending:
        if (value := pending.pop()) not in wires and not _is_known(value):
            wires[value] = _Inner(members.setdefault(value.producer, len(members)), value.index)
            pending += value.producer.inputs
    outputs: Any = [None if value is None else wires[value] for value in results]
    group = _LiftedNode(source, [wires[value] for value in operands], outputs)
    for node, index in members.items():
        inputs = [wires[value] if value in wires else _Known(value) for value in node.inputs]
        group.members.append((node.op, node.attrs, inputs))
        node.detail = _Membership(group, index)


def originals_of(graph: Graph) -> Iterator[tuple[Node, list[Value], list[Value | None]]]:
    """The source nodes that would be written back now, for `remember` to mark them again."""
    held = {id(node.attrs): node.output for node in graph if node.outputs and not node.inputs}
    for group, members, operands in _intact(graph.sorted()):
        inputs = [
            held.get(id(w.value.producer.attrs), w.value) if isinstance(w, _Known) else operands[w]
            for w in group.operands
        ]
        results = [wire and members[wire.member].outputs[wire.output] for wire in group.results]
        yield group.source, inputs, results


def _intact(
    nodes: Iterable[Node],
) -> Iterator[tuple[_LiftedNode, dict[int, Node], dict[_Wire, Value]]]:
    """Each group that is as it was made, with its members and its computed operands."""
    groups: dict[_LiftedNode, dict[int, Node]] = {}
    for node in nodes:
        if isinstance(node.detail, _Membership):
            groups.setdefault(node.detail.group, {})[node.detail.member] = node
    for group, members in groups.items():
        if (operands := _intact_operands(group, members)) is not None:
            yield group, members, operands


def restore_unchanged(graph: Graph) -> None:
    for group, members, operands in _intact(graph):
        inputs = [w.add_to(graph) if isinstance(w, _Known) else operands[w] for w in group.operands]
        results = [wire and members[wire.member].outputs[wire.output] for wire in group.results]
        source = group.source
        types = [(new or old).type for new, old in zip(results, source.outputs)]
        node = graph.add(source.op, inputs, source.attrs, types, source.origins, source.detail)
        for value, old, declared in zip(node.outputs, results, source.outputs):
            value.label = declared.label
            if old is not None:
                graph.replace_uses(old, value)
        for member in members.values():
            graph.erase_if_dead(member)


def _intact_operands(group: _LiftedNode, members: Mapping[int, Node]) -> dict[_Wire, Value] | None:
    """The present value of each computed operand, if the group still is as it was made."""
    if len(members) != len(group.members):
        return None
    operands: dict[_Wire, Value] = {}
    inside = set(members.values())
    for index, (op, attrs, wires) in enumerate(group.members):
        node = members[index]
        if node.op is not op or node.attrs is not attrs or len(node.inputs) != len(wires):
            return None
        for value, wire in zip(node.inputs, wires):
            if isinstance(wire, _Known):
                matches = wire.is_held_by(value)
            elif isinstance(wire, _Inner):
                matches = value is members[wire.member].outputs[wire.output]
            else:
                matches = operands.setdefault(wire, value) is value
            if not matches:
                return None
        for value in node.outputs:
            is_result = _Inner(index, value.index) in group.results
            if not is_result and any(user not in inside for user, _ in value.uses):
                return None
    needed = [wire for wire in group.operands if not isinstance(wire, _Known)]
    return operands if all(wire in operands for wire in needed) else None
