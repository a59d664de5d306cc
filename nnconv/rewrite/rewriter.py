"""The one way in which passes change a graph."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from nnconv.errors import PassError
from nnconv.ir import CONSTANT, Graph, Node, Origin, Type, Use, Value
from nnconv.ir.verifier import type_fault
from nnconv.ops import Builder, Operand

_MAX_ORIGINS = 16


class Rewriter(Builder):
    """A builder that also puts what it builds in the place of what is there.

    Each change counts as one rewrite, has its types checked, and erases what it leaves unused,
    along with whatever was built for it in vain.
    """

    def __init__(self, graph: Graph, origins: tuple[Origin, ...] = ()) -> None:
        super().__init__(graph, origins)
        self.affected: list[Node] = []
        """Where the last replacement may have let a rule apply."""
        self._is_open = False
        self._released: list[Node] = []
        self._changed: dict[Node, None] = {}

    @contextmanager
    def rewrite(self, description: str) -> Iterator[None]:
        """Make the changes in a `with` block one rewrite, whose types need only fit at its end."""
        if self._is_open:
            yield
            return
        graph, tally = self.graph, self.graph.rewrites
        if tally.count == tally.limit:
            self.discard_unused()
        tally.spend(description)
        was_watching, tally.is_watching, self._is_open = tally.is_watching, False, True
        try:
            yield
        finally:
            tally.is_watching, self._is_open = was_watching, False
        self._released += self._changed
        while self._released:
            graph.erase_if_dead(self._released.pop())
        self.discard_unused()
        while self._changed:
            node = self._changed.popitem()[0]
            if node in graph and (fault := type_fault(node)):
                raise PassError(f"after {description}, {node.op} node {node.name!r} {fault}")

    def replace(
        self,
        old: Node | Value | Sequence[Value],
        new: Value | Sequence[Value],
        description: str = "",
    ) -> None:
        """Make the users of some values, or of a node's results, read others of the same types.

        The new values may be built on the old ones, as when a layer is appended.
        """
        olds = old.outputs if isinstance(old, Node) else _as_sequence(old)
        description = description or f"the replacement of {olds[0].producer.name!r}"
        news = checked_replacement(olds, new, description)
        graph, made = self.graph, dict.fromkeys(self.made)
        users: list[Node] = []
        with self.rewrite(description):
            for before, after in zip(olds, news):
                after.label = after.label or before.label
                uses = [use for use in before.uses if use[0] not in made]
                users += [user for user, _ in uses]
                graph.redirect([(use, after) for use in uses])
            erased = [gone for value in olds for gone in graph.erase_if_dead(value.producer)]
        added = [node for node in made if node.op is not CONSTANT and node in graph]
        if added and (len(erased) > 1 or not added[-1].origins):
            self._inherit(added, erased or [value.producer for value in olds])
        # A value that has become single-use may let its remaining user absorb its producer.
        freed = [value for gone in erased for value in gone.inputs if value.has_one_use]
        self.affected = added + users + [user for value in freed for user, _ in value.uses]

    def update(
        self,
        node: Node,
        operands: Sequence[Operand] | None = None,
        attrs: Mapping[str, Any] | None = None,
        types: Sequence[Type] | None = None,
    ) -> None:
        """Give a node other operands or attributes. Its types are inferred again, unless given."""
        inputs = node.inputs if operands is None else self.values(operands)
        attrs = node.attrs | dict(attrs or {})
        if types is None:
            attrs, types = node.op.apply(inputs, attrs)
        with self.rewrite(f"the update of {node.name!r}"):
            if operands is not None:
                self._inherit([fresh for fresh in self.made if not fresh.origins], [node])
                self._released += [value.producer for value in node.inputs]
            self.graph.update(node, None if operands is None else inputs, attrs)
            self._changed[node] = None
            for value, type in zip(node.outputs, types, strict=True):
                if value.type != type:
                    value.type, value.label = type, None  # it holds no tensor of the source now
                    self._changed.update({user: None for user, _ in value.uses})

    def redirect(self, moves: Iterable[tuple[Use, Value]]) -> None:
        """Point each (user, operand position) at another value."""
        with self.rewrite("the redirection of some operands"):
            for (user, position), new in list(moves):
                (old,) = self.graph.redirect([((user, position), new)])
                self._released.append(old.producer)
                if old.type != new.type:
                    self._changed[user] = None

    def erase_dead(self) -> None:
        """Erase the nodes that no output depends on, if there are any."""
        if not all(node.is_used or node.is_port for node in self.graph):
            with self.rewrite("the removal of dead nodes"):
                self.graph.erase_dead()

    def discard_unused(self) -> None:
        """Erase what was built since the last rewrite, and is not in use."""
        while self.made:
            self.graph.erase_if_dead(self.made.pop())

    def _inherit(self, added: Sequence[Node], replaced: Sequence[Node]) -> None:
        """The layer that did the absorbing comes first, and so keeps its name."""
        if added:
            ordered = sorted(replaced, key=lambda old: (old.op is not added[-1].op, old.position))
            origins = tuple({origin: None for old in ordered for origin in old.origins})
            for node in added:
                self.graph.set_origins(node, origins[:_MAX_ORIGINS])


def _as_sequence(values: Any) -> Sequence[Value]:
    return values if isinstance(values, list | tuple) else [values]


def checked_replacement(olds: Sequence[Value], new: Any, description: str) -> Sequence[Value]:
    news = _as_sequence(new)
    if not all(isinstance(value, Value) for value in news):
        raise PassError(f"{description} gave {new!r}, not a value or a list of values")
    if len(news) != len(olds):
        raise PassError(f"{description} gave {len(news)} values for {len(olds)}")
    for before, after in zip(olds, news):
        if after.type.contradicts(before.type):
            raise PassError(f"{description} replaced {before.type} with {after.type}")
    return news
