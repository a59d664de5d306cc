"""Tells the author of a pass why its rules did not see what they look for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from nnconv import ops
from nnconv.ir import Graph, Op


def hidden_by_fusion(graph: Graph) -> Iterator[str]:
    """For the pass that just ran, the ops that its rules match but that are inside an Activated."""
    fused = [node for node in graph if node.op is ops.Activated]
    inside = Counter(step.op for node in fused for step in ops.steps_of(node) if step)
    for rule in graph.rewrites.rules:
        for op, count in inside.items():
            if op in rule.matches and ops.Activated not in rule.matches:
                yield (
                    f"rule {rule.name} does not see the {op} in {count} of the layers that "
                    f"`fuse-activation` merged; declare it with @rule(ops.{op}, fused=True)"
                )


def never_formed(graph: Graph) -> Iterator[str]:
    """For the pass that just ran, the composites that its rules match but the graph lacks."""
    present = {step.op for node in graph for step in ops.steps_of(node) if step}
    for rule in graph.rewrites.rules:
        for op in rule.matches:
            if isinstance(op, Op) and op in ops.RECOGNISED and op not in present:
                lack = "" if graph.can_run(op) else ", and the target has no layer for it"
                yield (
                    f"the graph has no {op} for rule {rule.name}{lack}; if the model writes it "
                    f"in several steps, run `composites:also={op}` first"
                )
