"""Reorders the axes of whole regions of a graph.

A region is a connected set of ops that work in any axis order. It takes whichever order needs the
fewest transposes at its edge. Deciding for a region at once copes with branches, where pushing one
transpose through one op at a time would have to make things worse before they get better.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set
from typing import Any

from nnconv import Graph, Node, Rewriter, Shape, Trait, Type, Use, Value, ops
from nnconv.ops import with_rank

Perm = tuple[int, ...]

_TRANSPOSE_COST = 1000
_RESHAPE_COST = 1


def composed(first: Sequence[int], then: Sequence[int]) -> Perm:
    return tuple([first[axis] for axis in then])


def data_order(shape: Shape, perm: Iterable[int]) -> list[int]:
    """Two transposes with the same data order differ only by a reshape."""
    return [axis for axis in perm if shape[axis] != 1]


def reorder_regions(graph: Graph) -> bool:
    """Give each region beside a transpose its best order; return whether any changed.

    One that a change has joined to an earlier one waits for the next call: walking it again each
    time that it grows would take quadratic time.
    """
    seen: set[Value] = set()
    rewriter, changed = Rewriter(graph), False
    for node in graph:
        if node.op is not ops.Transpose:
            continue
        for is_before in (True, False):
            start = node.inputs[0] if is_before else node.output
            if node in graph and start not in seen:
                region = _Region(start, seen)
                seen.update(region.values)
                if perm := region.best_order():
                    with rewriter.rewrite(f"reordering axes beside {node.name!r}"):
                        region.reorder(rewriter, perm)
                    changed = True
    return changed


def _data(node: Node) -> tuple[Value, ...]:
    return node.inputs[: node.op.data_operands]


class _Region:
    """Orders are relative to the present one, so the identity stands for "as it is"."""

    def __init__(self, start: Value, seen: Set[Value]) -> None:
        self.identity = tuple(range(start.rank))
        self.nodes: dict[Node, None] = {}
        self.values = {start: None}
        self.side_inputs: list[Use] = []
        """Constant and lower-rank operands, which follow the region rather than belong to it."""
        pending = [start]
        while pending:
            value = pending.pop()
            if value in seen:
                self.nodes.clear()
                return
            for node in [value.producer, *[use[0] for use in value.uses if self._follows(use)]]:
                if Trait.ANY_LAYOUT in node.op.traits and node not in self.nodes:
                    joined = [new for new in self._add(node) if new not in self.values]
                    self.values.update(dict.fromkeys(joined))
                    pending += joined

    def _follows(self, use: Use) -> bool:
        user, position = use
        if Trait.ANY_LAYOUT not in user.op.traits:
            return False
        return position < len(_data(user)) and user.output.rank == len(self.identity)

    def _add(self, node: Node) -> list[Value]:
        self.nodes[node] = None
        members = list(node.outputs)
        for position, value in enumerate(_data(node)):
            if value.op is ops.Constant or value.rank < len(self.identity):
                self.side_inputs.append((node, position))
            else:
                members.append(value)
        return members

    def _supply(self, value: Value) -> tuple[Value, Perm | None]:
        """Where a value's data comes from, and in which order; None for the region's own."""
        producer = value.producer
        if producer in self.nodes:
            return value, None
        if producer.op is ops.Transpose and not self._is_reordered(producer.inputs[0]):
            return producer.inputs[0], ops.inverse(producer.attrs["perm"])
        return value, self.identity

    def _is_reordered(self, value: Value) -> bool:
        """Whether it is in the region, or comes from a transpose that `reorder` replaces."""
        return value in self.values or (
            value.op is ops.Transpose and value.producer.inputs[0] in self.values
        )

    def _demand(self, use: Use) -> Perm | None:
        """The order in which a use wants the value; None for the region's own."""
        user = use[0]
        if user in self.nodes and self._follows(use):
            return None
        return user.attrs["perm"] if self._leaves_by_transpose(user) else self.identity

    def _leaves_by_transpose(self, user: Node) -> bool:
        return user.op is ops.Transpose and user.output not in self.values

    def best_order(self) -> Perm | None:
        """An order that is strictly better than the present one."""
        if not self.nodes:
            return None
        edges: dict[tuple[Shape, Perm | None, frozenset[Perm | None]], int] = {}
        candidates: set[Perm | None] = set()
        for value in self.values:
            have, wanted = self._supply(value)[1], frozenset(map(self._demand, value.uses))
            edges[value.shape, have, wanted] = edges.get((value.shape, have, wanted), 0) + 1
            candidates.update(wanted, [have])
        for user, position in self.side_inputs:
            if (value := user.inputs[position]).op is not ops.Constant:
                edge = with_rank(value.shape, len(self.identity)), self.identity, frozenset([None])
                edges[edge] = edges.get(edge, 0) + 1

        def cost(order: Perm) -> int:
            total = 0
            for (shape, have, wanted), count in edges.items():
                source = have or order
                for form in {want or order for want in wanted} - {source}:
                    is_free = data_order(shape, form) == data_order(shape, source)
                    total += count * (_RESHAPE_COST if is_free else _TRANSPOSE_COST)
            return total

        best = min([self.identity, *sorted(filter(None, candidates))], key=cost)
        return None if best == self.identity else best

    def reorder(self, build: Rewriter, order: Perm) -> None:
        plans = [
            (value, *self._supply(value), [(use, self._demand(use)) for use in value.uses])
            for value in self.values
        ]
        for node in self.nodes:
            _permute(build, node, order)

        moves: list[tuple[Use, Value]] = []
        bypassed: list[tuple[Value, Value]] = []
        for value, source, have, uses in plans:
            build.origins = value.producer.origins
            have = have or order
            forms = {have: source}
            for use, want in uses:
                form = want or order
                if form not in forms:
                    forms[form] = build.transpose(source, composed(ops.inverse(have), form))
                if self._leaves_by_transpose(use[0]):
                    bypassed.append((use[0].output, forms[form]))
                else:
                    moves.append((use, forms[form]))
        for user, position in self.side_inputs:
            value, build.origins = user.inputs[position], user.origins
            if value.rank:
                full_rank = build.reshape(value, with_rank(value.shape, len(order)))
                moves.append(((user, position), build.transpose(full_rank, order)))

        build.redirect(moves)
        for transposed, new in bypassed:
            new.label = new.label or transposed.label
            build.redirect([(use, new) for use in transposed.uses])
        # One that nothing read would otherwise seem worth removing for ever.
        for value in [*self.values, *dict(bypassed)]:
            if value.op is ops.Transpose:
                build.graph.erase_if_dead(value.producer)


def _permute(build: Rewriter, node: Node, order: Perm) -> None:
    labels = [value.label and value.label.transposed(order) for value in node.outputs]
    types = [Type(v.dtype, tuple([v.shape[axis] for axis in order])) for v in node.outputs]
    build.update(node, attrs=_permuted_attrs(node, order), types=types)
    for value, label in zip(node.outputs, labels):
        value.label = label


def _permuted_attrs(node: Node, order: Perm) -> dict[str, Any]:
    attrs: dict[str, Any] = {}
    for name in node.op.axis_attrs:
        axes = node.attrs[name]
        is_one = isinstance(axes, int)
        attrs[name] = order.index(axes) if is_one else tuple(sorted(map(order.index, axes)))
    for name in node.op.per_axis_attrs:
        attrs[name] = tuple([node.attrs[name][axis] for axis in order])
    return attrs
