"""Gathers every reason why a model cannot be converted, so that one run reports them all."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection

from nnconv.errors import ModelError, Problem, UnsupportedError
from nnconv.ir import Graph, Node, Origin
from nnconv.rewrite.tail_cut import propose_cut
from nnconv.sizes import FreeSizeError, is_fixed, leaves

_MAX_NAMED = 3
_MAX_ADVICE = 50
_MAX_FORMULA = 32


def raise_refusals(graph: Graph) -> None:
    """Raise one error with the first refusal of each source layer, if there is any.

    A refusal's first line is its reason. Further lines are advice, shown once after the list.
    """
    refused: dict[Origin, Node] = {}
    for node in graph:
        if node.refusal:
            origin = node.origins[0] if node.origins else Origin(0, node.name, node.op.name)
            refused.setdefault(origin, node)
    if not refused:
        return
    refused = dict(sorted(refused.items()))

    helped, problems = _helped_by_fixed_sizes(graph, refused.values()), []
    advice: dict[str, None] = {}
    for origin, node in refused.items():
        reason, _, lines = _in_plain_words(node).partition("\n")
        if node in helped and "--input-shape" not in reason:
            reason += _input_shape_options(graph)
        problems.append(Problem(origin.name, origin.kind, reason))
        advice |= {lines: None} if lines else {}
    first, *others = causes = by_cause(problems)
    message = first
    if len(problems) > 1:
        message = "\n  ".join([f"{len(problems)} layers cannot be converted:", *causes])
    is_malformed = all(isinstance(node.refusal, ModelError) for node in refused.values())
    if not is_malformed and (option := propose_cut(graph)):
        advice[f"To convert the rest and do these last steps in your app, add: {option}"] = None
    if advice:
        closing = f"Not converted: {first}" + (f" (and {len(others)} more)" if others else "")
        message = "\n\n".join([message, *list(advice)[:_MAX_ADVICE], closing])
    if is_malformed:
        raise ModelError(message)
    raise UnsupportedError(message, problems)


def by_cause(problems: Collection[Problem]) -> list[str]:
    """One line for all the layers of a kind that are refused for the same reason."""
    groups: dict[tuple[str, str], list[Problem]] = {}
    for problem in problems:
        groups.setdefault((problem.kind, problem.reason), []).append(problem)
    lines = []
    for (kind, reason), group in groups.items():
        names = ", ".join(repr(problem.layer) for problem in group[:_MAX_NAMED])
        more = f" and {len(group) - _MAX_NAMED} more" if len(group) > _MAX_NAMED else ""
        lines.append(f"layers {names}{more} ({kind}): {reason}" if group[1:] else str(group[0]))
    return lines


def _in_plain_words(node: Node) -> str:
    """Without long formulas, or the numbers that tell unknown sizes apart."""
    assert node.refusal is not None
    text: str = node.refusal.args[0]
    sizes = {size for value in (*node.inputs, *node.outputs) for size in value.type.shape or ()}
    sizes |= {node.refusal.size} if isinstance(node.refusal, FreeSizeError) else set()
    for size in sorted(sizes, key=lambda size: -len(str(size))):
        if len(str(size)) > _MAX_FORMULA:
            names = ", ".join(sorted({atom.name for atom in leaves(size)}))
            text = text.replace(str(size), f"a function of {names}")
    text = re.sub(r"but (is|depends on) [^,;]*\?\d[^,;\n]*", "but depends on the data", text)
    return re.sub(r"\?\d+", "?", text)


def _helped_by_fixed_sizes(graph: Graph, refused: Collection[Node]) -> list[Node]:
    """A trial with fixed sizes shows it. Where none fits the model, the refusals have to tell."""
    if not _input_shape_options(graph):
        return []
    names = {node.name for node in refused}
    for remaining in graph.info.refusals_at_fixed_sizes():
        if remaining <= names:
            return [node for node in refused if node.name not in remaining]
    errors = {node: node.refusal for node in refused if isinstance(node.refusal, FreeSizeError)}
    return [n for n, error in errors.items() if all(a.kind == "free" for a in leaves(error.size))]


def _input_shape_options(graph: Graph) -> str:
    options = []
    for value, port in zip(graph.inputs, graph.input_ports):
        if not all(map(is_fixed, value.type.shape or ())) and port.source_shape:
            sizes = [str(size) if is_fixed(size) else "N" for size in port.source_shape]
            if port.has_batch and sizes[0] == "N" and is_fixed(value.shape[0]):
                sizes[0] = "1"
            options.append(f"--input-shape {shlex.quote(port.source_name)}={','.join(sizes)}")
    more = " and so on," if len(options) > _MAX_NAMED else ""
    named = " ".join(options[:_MAX_NAMED])
    return f"; give {named}{more} with a number for each N" if options else ""
