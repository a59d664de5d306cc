"""`choose-layers` and `quantise`: measure the quantised model in the target's own runtime."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from math import sqrt

from nnconv import Graph, MismatchError, Node, OptionError, Quantisation, Value, ops
from nnconv.passes.quantize.agreement import Agreement, output_parts
from nnconv.passes.quantize.insertion import insert
from nnconv.passes.quantize.plan import Plan, measured_plan_of, multiply_adds, plan_of, weight_count

_LEAST_SHARE = 0.5
_SMALL_FILE_SHARE = 0.93
"""With this share of the weights quantised, the file is within a third of its float size."""
_AIM = 0.8
"""Each round aims this far below the error allowed, so that few rounds are needed."""
_TRIED_WEIGHTS, _MIN_TRIALS = 4 * 10**8, 12
"""Each trial writes and loads the whole model, so a large one gets fewer."""
_ADVICE = "--weights int8 leaves activations in float"


def guard(graph: Graph, cosine: float, top: float, keep: str) -> None:
    if not (0 <= cosine < 1 and 0 <= top < 1):
        raise OptionError("the cosine and top of `choose-layers` must be from 0 to below 1")
    plan = plan_of(graph)
    plan.kept = _named(plan, keep)
    if (share := _share(graph, plan.chosen)) < _LEAST_SHARE or not plan.chosen:
        raise MismatchError(
            f"only {share:.0%} of its weights are in layers that can run in int8; {_ADVICE}"
        )
    harms: dict[Node, float] = {}
    while True:
        plan.calibration.progress(f"checking with {len(plan.kept)} layers in float")
        agreement = _measured(graph, plan, plan.chosen, plan.reference.held_back)
        excess = _excess(agreement, cosine, top, len(plan.reference.held_back))
        if excess <= 1:
            plan.agreement = agreement
            return
        harms = harms or _harms(graph, plan)
        if not _keep_worst(graph, plan, harms, _AIM / excess):
            raise MismatchError(
                f"int8 would be too inexact: with {len(plan.kept)} of {len(plan.layers)} layers in "
                f"float, {_shortfall(agreement, cosine, top)}, and keeping more would leave under "
                f"half of the weights quantised. Check that the data is prepared as the model "
                f"expects; {_ADVICE}"
            )


def finish(graph: Graph) -> None:
    plan = measured_plan_of(graph)
    chosen, reference = plan.chosen, plan.reference
    agreement = plan.agreement or _measured(graph, plan, chosen, reference.held_back)
    summary = Quantisation(
        samples=reference.count - len(reference.held_back),
        held_back=len(reference.held_back),
        cosine=agreement.cosine,
        same_top=agreement.same_top,
        expected_top=agreement.expected_top,
        layers=len(chosen),
        weight_share=_share(graph, chosen),
        kept=[layer.name for layer in plan.layers if layer in plan.kept],
    )
    insert(graph, plan, chosen, graph, {value: value for node in graph for value in node.outputs})
    graph.info.quantisation, graph.info.int8_plan = summary, None


def _named(plan: Plan, keep: str) -> list[Node]:
    found: dict[Node, None] = {}
    for pattern in filter(None, keep.split(",")):
        layers = [
            layer
            for layer in plan.layers
            if any(pattern == own.name or fnmatchcase(own.name, pattern) for own in layer.origins)
        ]
        if not layers:
            raise OptionError(f"no layer that could run in int8 is called or matches {pattern!r}")
        found |= dict.fromkeys(layers)
    return list(found)


def _measured(
    graph: Graph, plan: Plan, layers: Collection[Node], samples: Sequence[int]
) -> Agreement:
    twins: dict[Value, Value] = {}
    trial = graph.copy(twins)
    parts = [twins[part] for part in output_parts(graph)]
    trial.set_outputs(parts, trial.output_ports[:1] * len(parts))
    insert(graph, plan, layers, trial, twins)
    return plan.reference.compare(samples, plan.calibration.run(trial, trial.outputs, samples))


def _excess(agreement: Agreement, cosine: float, top: float, samples: int) -> float:
    """About how many times too large the squared error is."""
    excess = (1 - agreement.cosine) / (1 - cosine)
    if agreement.same_top is None or agreement.expected_top is None or not top:
        return excess
    # A count on few samples overrules the prediction only where chance cannot explain it.
    counted = agreement.same_top + 2 * sqrt(top * (1 - top) / samples)
    return max(excess, ((1 - min(agreement.expected_top, counted)) / (1 - top)) ** 2)


def _shortfall(agreement: Agreement, cosine: float, top: float) -> str:
    if agreement.cosine < cosine or agreement.same_top is None or agreement.expected_top is None:
        return f"{agreement.output!r} has a cosine of {agreement.cosine:.4f}, not {cosine:g}"
    same = min(agreement.same_top, agreement.expected_top)
    return f"{same:.1%} of the top classes stay, not {top:.1%}"


def _harms(graph: Graph, plan: Plan) -> dict[Node, float]:
    """The error of the outputs when each layer alone is quantised.

    A large model cannot afford a trial for each. So runs of layers are tried, the most harmful run
    is halved again and again, and the layers of a run share its harm.
    """
    layers, costs = tuple(plan.chosen), _costs(plan.chosen)
    trials = max(_TRIED_WEIGHTS // sum(map(weight_count, layers)), _MIN_TRIALS)
    length = 1 if trials >= len(layers) else -(-len(layers) * 2 // trials)
    pending = [layers[start : start + length] for start in range(0, len(layers), length)]
    runs: dict[tuple[Node, ...], float] = {}
    for trial in range(min(trials, len(layers))):
        plan.calibration.progress(f"measuring harm, {trial + 1} of {min(trials, len(layers))}")
        if pending:
            run = pending.pop()
            runs[run] = _measured(graph, plan, run, plan.reference.probes).error
        elif long := [run for run in runs if len(run) > 1]:
            worst = max(long, key=lambda run: runs[run] / sum(costs[layer] for layer in run))
            first, second = worst[: len(worst) // 2], worst[len(worst) // 2 :]
            runs[first] = _measured(graph, plan, first, plan.reference.probes).error
            runs[second] = runs.pop(worst) - runs[first]
    return {layer: max(harm / len(run), 1e-30) for run, harm in runs.items() for layer in run}


def _costs(layers: Collection[Node]) -> dict[Node, float]:
    """Of keeping each in float: its shares of the weights, of the work and of the layers."""
    weights, work = sum(map(weight_count, layers)), sum(map(multiply_adds, layers))
    return {
        layer: weight_count(layer) / weights + multiply_adds(layer) / work + 1 / len(layers)
        for layer in layers
    }


def _keep_worst(graph: Graph, plan: Plan, harms: dict[Node, float], left: float) -> bool:
    """Until about this share of the harm is left. False if no layer can be spared."""
    costs = _costs(harms)
    before, remaining = len(plan.kept), sum(harms[layer] for layer in plan.chosen)
    aim = remaining * max(left, 1 / 8)  # a large error says little of how far there is to go
    for least_share in (_SMALL_FILE_SHARE, _LEAST_SHARE):
        for layer in sorted(plan.chosen, key=lambda own: harms[own] / costs[own], reverse=True):
            rest = [other for other in plan.chosen if other is not layer]
            if remaining > aim and rest and _share(graph, rest) >= least_share:
                plan.kept.append(layer)
                remaining -= harms[layer]
        if len(plan.kept) > before:
            return True
    return False


def _share(graph: Graph, layers: Collection[Node]) -> float:
    """Of the float model's weights, those in these layers or quantised already."""
    floats = integers = 0
    for node in graph:
        if node.op is ops.Constant and node.output.dtype.kind == "f":
            floats += node.attrs["value"].size
        elif node.op is ops.Dequantize and (tensor := node.inputs[0].const):
            integers += tensor.size
    chosen = {layer.inputs[1]: weight_count(layer) for layer in layers}
    return (sum(chosen.values()) + integers) / (floats + integers)
