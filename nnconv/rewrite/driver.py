"""The one worklist driver, which runs rewrite rules until none applies."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nnconv.errors import ModelError, PassError, UnsupportedError
from nnconv.ir import CONSTANT, Graph, Node, Op, Trait, Value
from nnconv.limits import MAX_NODES
from nnconv.ops import Builder

Replacement: TypeAlias = Value | Sequence[Value] | None
"""What takes the place of a node's outputs, or None to leave it alone."""

_MAX_ORIGINS = 16
_REWRITES_PER_NODE = 100
_MAX_GENERATIONS = 10_000


class Rule(NamedTuple):
    apply: Callable[[Node, Builder], Replacement]
    matches: tuple[Op | Trait, ...]

    @property
    def name(self) -> str:
        return self.apply.__name__

    def applies_to(self, op: Op) -> bool:
        if not self.matches:
            return op.infer is not None
        return any(match is op or match in op.traits for match in self.matches)


def rule(*matches: Op | Trait) -> Callable[[Callable[[Node, Builder], Replacement]], Rule]:
    """Declare a rule for some ops, for the ops with a trait, or else for all core ops."""
    if not all(isinstance(match, Op | Trait) for match in matches):
        raise PassError("write @nnconv.rule(nnconv.ops.Name, ...), with ops or traits")
    return lambda function: Rule(function, matches)


def is_built_in(function: Callable[..., Any]) -> bool:
    return function.__module__.startswith("nnconv.")


def spend_rewrite(graph: Graph, description: str) -> bool:
    """Count one rewrite against `--max-rewrites`; False means that it must not happen."""
    if graph.rewrites_left is None:
        return True
    if graph.rewrites_left == 0:
        return False
    graph.rewrites_left -= 1
    graph.last_rewrite = description
    return True


@np.errstate(all="ignore")  # weights may hold infinities, and runtimes do not warn of them
def apply_rules(graph: Graph, rules: Sequence[Rule]) -> None:
    """Rewrite to a fixpoint. For each node, the first rule that gives a replacement wins.

    A rule that raises UnsupportedError marks its node as one that cannot be converted.
    """
    rules_by_op = {op: _rules_for(op, rules) for op in {node.op for node in graph}}
    if not any(rules_by_op.values()):
        return
    # A dict is the stack, so that a node is on it once.
    pending = dict.fromkeys([node for node in reversed(graph.sorted()) if rules_by_op[node.op]])
    rewrites, most_nodes = 0, len(graph)
    # Rewrites of rewrites that removed nothing expose a cycle that grows with its allowance.
    generations: dict[Node, int] = {}
    build = Builder(graph)
    while pending and graph.rewrites_left != 0:
        node = pending.popitem()[0]
        if node not in graph or node.refusal or not node.is_used:
            continue
        if node.op not in rules_by_op:
            rules_by_op[node.op] = _rules_for(node.op, rules)
        build.origins, size = node.origins, len(graph)
        for candidate in rules_by_op[node.op]:
            try:
                replacement = candidate.apply(node, build)
            except (UnsupportedError, ModelError) as error:
                if len(graph) >= MAX_NODES:  # each later node would fill the graph again
                    raise
                if isinstance(error, ModelError) and not is_built_in(candidate.apply):
                    raise PassError(f"{_where(candidate, node)} failed: {error}") from error
                node.refusal = error
                _discard_unused(build)
                break
            except Exception as error:
                raise PassError(f"{_where(candidate, node)} raised {error!r}") from error
            if replacement is None:
                _discard_unused(build)
                continue
            spend_rewrite(graph, _where(candidate, node) if graph.rewrites_left else "")
            made = build.made.copy()
            affected = _replace(node, replacement, build, candidate)
            generation = generations.pop(node, 0) + (len(graph) >= size)
            generations.update(dict.fromkeys(made, generation))
            pending.update(dict.fromkeys(reversed(affected)))
            rewrites, most_nodes = rewrites + 1, max(most_nodes, len(graph))
            allowance = _REWRITES_PER_NODE * most_nodes + 100_000
            if rewrites > allowance or generation > _MAX_GENERATIONS:
                raise PassError(
                    f"{_where(candidate, node)} is part of an endless cycle of rewrites"
                )
            break


def _rules_for(op: Op, rules: Iterable[Rule]) -> list[Rule]:
    return [candidate for candidate in rules if candidate.applies_to(op)]


def _where(candidate: Rule, node: Node) -> str:
    return f"rule {candidate.name} on {node.op} node {node.name!r}"


def _discard_unused(build: Builder) -> None:
    while build.made:
        build.graph.erase_if_dead(build.made.pop())


def _replace(node: Node, replacement: Replacement, build: Builder, by: Rule) -> list[Node]:
    """Swap in the new values and return the nodes where a rule may now apply."""
    graph, made = build.graph, dict.fromkeys(build.made)
    values: Sequence[Any] = replacement if isinstance(replacement, list | tuple) else [replacement]
    if not all(isinstance(value, Value) for value in values):
        raise PassError(f"{_where(by, node)} gave {replacement!r}, not a value or a list of values")
    if len(values) != len(node.outputs):
        raise PassError(f"{_where(by, node)} gave {len(values)} values for {len(node.outputs)}")
    users: list[Node] = []
    for old, new in zip(node.outputs, values):
        if new.type.contradicts(old.type):
            raise PassError(f"{_where(by, node)} replaced {old.type} with {new.type}")
        if new.label is None:
            new.label = old.label
        # A replacement may be built on the old value, as when a rule appends a layer.
        uses = [use for use in old.uses if use[0] not in made]
        users += [user for user, _ in uses]
        graph.redirect([(use, new) for use in uses])

    erased = graph.erase_if_dead(node)
    _discard_unused(build)
    added = [fresh for fresh in made if fresh.op is not CONSTANT and fresh in graph]
    if added and len(erased) > 1:
        # The layer that did the absorbing comes first, and so keeps its name.
        erased.sort(key=lambda gone: (gone.op is not added[-1].op, gone.position))
        absorbed = {origin: None for gone in erased for origin in gone.origins}
        origins = tuple(absorbed)[:_MAX_ORIGINS]
        for fresh in added:
            fresh.origins = origins
    # A value that has become single-use may let its remaining user absorb its producer.
    freed = [value for gone in erased for value in gone.inputs if len(value.uses) == 1]
    return added + users + [user for value in freed for user, _ in value.uses]
