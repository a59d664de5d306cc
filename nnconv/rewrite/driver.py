"""The one worklist driver, which runs rewrite rules until none applies."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple, TypeAlias

import numpy as np

from nnconv.blame import blame, is_built_in, located
from nnconv.errors import ModelError, PassError, UnsupportedError
from nnconv.ir import Graph, Node, Op, Trait, Value
from nnconv.limits import MAX_NODES
from nnconv.ops import Activated, Builder
from nnconv.rewrite.fused import through_fusion
from nnconv.rewrite.rewriter import Rewriter

Replacement: TypeAlias = Value | Sequence[Value] | None
"""What takes the place of a node's outputs, or None to leave it alone."""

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


def rule(
    *matches: Op | Trait, fused: bool = False
) -> Callable[[Callable[[Node, Builder], Replacement]], Rule]:
    """Declare a rule for some ops, for the ops with a trait, or else for all core ops.

    With `fused`, it is also given the layer or the activation inside an `Activated`, as a plain
    node, and the rest is put back around what it returns.
    """
    if not all(isinstance(match, Op | Trait) for match in matches):
        raise PassError("write @nnconv.rule(nnconv.ops.Name, ...), with ops or traits")

    def declare(function: Callable[[Node, Builder], Replacement]) -> Rule:
        plain = Rule(function, matches)
        if not fused:
            return plain
        return Rule(through_fusion(function, plain.applies_to), matches and (*matches, Activated))

    return declare


@np.errstate(all="ignore")  # weights may hold infinities, and runtimes do not warn of them
def apply_rules(graph: Graph, rules: Sequence[Rule]) -> None:
    """Rewrite to a fixpoint. For each node, the first rule that gives a replacement wins.

    A rule that raises UnsupportedError marks its node as one that cannot be converted.
    """
    if not all(isinstance(each, Rule) for each in rules):
        raise PassError("write apply_rules(graph, [a, b]), with @nnconv.rule(...) rules")
    graph.rewrites.rules += rules
    rules_by_op = {op: _rules_for(op, rules) for op in {node.op for node in graph}}
    matched = sorted([node for node in graph if rules_by_op[node.op]], key=attrgetter("position"))
    pending = dict.fromkeys(reversed(matched))  # a dict is the stack, so that a node is on it once
    rewrites, most_nodes = 0, len(graph)
    # Rewrites of rewrites that removed nothing expose a cycle that grows with its allowance.
    generations: dict[Node, int] = {}
    build = Rewriter(graph)
    while pending:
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
                    raise blame(_where(candidate, node), error) from error
                node.refusal = error
                build.discard_unused()
                break
            except Exception as error:
                raise blame(_where(candidate, node), error, candidate.apply) from error
            if replacement is None:
                build.discard_unused()
                continue
            made = build.made.copy()
            try:
                build.replace(node, replacement, _where(candidate, node))
            except PassError as error:
                raise located(error, candidate.apply) from error
            generation = generations.pop(node, 0) + (1 if len(graph) >= size else 0)
            generations.update(dict.fromkeys(made, generation))
            pending.update(dict.fromkeys(reversed(build.affected)))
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
