"""Gathers every reason why a model cannot be converted, so that one run reports them all."""

from __future__ import annotations

from nnconv.errors import ModelError, NnconvError, Problem, QuantisedModelError, UnsupportedError
from nnconv.ir import Graph, Origin
from nnconv.ir.sizes import FreeSizeError, is_fixed, leaves
from nnconv.rewrite.tail_cut import propose_cut

_MAX_LISTED = 50


def raise_refusals(graph: Graph) -> None:
    """Raise one error with the first refusal of each source layer, if there is any.

    A refusal's first line is its reason. Further lines are advice, shown once after the list.
    """
    errors: dict[Origin, NnconvError] = {}
    for node in graph:
        if node.refusal:
            origin = node.origins[0] if node.origins else Origin(0, node.name, node.op.name)
            errors.setdefault(origin, node.refusal)
    if not errors:
        return
    quantised = [key for key, error in errors.items() if isinstance(error, QuantisedModelError)]
    if quantised:
        origin = min(quantised)
        problem = Problem(origin.name, origin.kind, errors[origin].args[0])
        raise UnsupportedError(str(problem), [problem])
    problems = []
    advice: dict[str, None] = {}
    for origin in sorted(errors):
        reason, _, lines = errors[origin].args[0].partition("\n")
        problems.append(Problem(origin.name, origin.kind, reason + _way_out(graph, errors[origin])))
        advice |= {lines: None} if lines else {}
    message = str(problems[0])
    if len(problems) > 1:
        message = f"{len(problems)} layers cannot be converted:" + _listed(problems)
    is_malformed = all(isinstance(error, ModelError) for error in errors.values())
    if not is_malformed and (option := propose_cut(graph)):
        advice[f"To convert the rest and do these last steps in your app, add: {option}"] = None
    if advice:
        others = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
        closing = f"Not converted: {problems[0]}{others}"
        message = "\n\n".join([message, *list(advice)[:_MAX_LISTED], closing])
    if is_malformed:
        raise ModelError(message)
    raise UnsupportedError(message, problems)


def _listed(problems: list[Problem]) -> str:
    """One line for each layer or, past a screenful, for each reason."""
    if len(problems) <= _MAX_LISTED:
        return "".join(f"\n  {problem}" for problem in problems)
    names: dict[tuple[str, str], list[str]] = {}
    for name, kind, reason in problems:
        names.setdefault((kind, reason), []).append(repr(name))
    return "".join(
        f"\n  layers {', '.join(layers)} ({kind}): {reason}"
        for (kind, reason), layers in names.items()
    )


def _way_out(graph: Graph, error: NnconvError) -> str:
    if not isinstance(error, FreeSizeError):
        return ""
    wanted = set(leaves(error.size))
    options = []
    for value, port in zip(graph.inputs, graph.input_ports):
        if any(atom in wanted for size in value.type.shape or () for atom in leaves(size)):
            sizes = [str(size) if is_fixed(size) else "N" for size in port.source_shape or ()]
            if port.has_batch and sizes[0] == "N" and is_fixed(value.shape[0]):
                sizes[0] = "1"
            options.append(f"--input-shape {port.source_name}={','.join(sizes)}")
    return f"; give {' '.join(options)} with a number for each N" if options else ""
