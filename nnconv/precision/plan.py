"""Chooses the cheapest layers to take out of float16, until the error is small enough."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import accumulate
from math import prod, sqrt

from nnconv import ops
from nnconv.ir import Graph, Node, Trait, Value
from nnconv.ops.costs import node_multiply_adds
from nnconv.precision.miniature import sizes_of
from nnconv.precision.ranges import beyond_half
from nnconv.precision.rescaling import Rescaling
from nnconv.precision.rounding import Causes
from nnconv.precision.trial import Trial
from nnconv.rewrite.walks import reachable
from nnconv.sizes import typical

_BUDGET = 0.02
"""The relative error that a trial may end with. Real ones are up to twice as large."""
_SMALL_MODEL, _SMALL_MODELS_BUDGET = 2**24, 0.008
"""With so few multiply-adds a model is quick whatever it computes in, so more margin is cheap."""
_MAX_TRIALS = 4
_TRUSTED_GAIN = 4
"""A cure that must shrink the error by more than this gets another trial."""
_COST_OF_AN_ELEMENT = 8
"""In multiply-adds."""
_COST_OF_STORAGE = 4
"""Against that of arithmetic alone: it doubles the memory, and takes the readers along."""


class Plan:
    def __init__(self) -> None:
        self.float32: set[Node] = set()
        """They take, compute and give float32."""
        self.float32_sums: set[Node] = set()
        """They take and give float16, but compute in float32."""
        self.exact_weights: set[Node] = set()
        """Float32 nodes whose weights must not be stored as float16 either."""
        self.rescaling = Rescaling()


def plan_precision(graph: Graph) -> Plan:
    """The graph has only what ncnn lowers. It gets the rescaled weights."""
    running_totals = accumulate(typical(node_multiply_adds(node)) for node in graph)
    is_small = all(total < _SMALL_MODEL for total in running_totals)
    budget = _SMALL_MODELS_BUDGET if is_small else _BUDGET
    plan, allowed = Plan(), budget**2
    plan.float32 = beyond_half(graph.sorted())
    huge: set[Node] = set()
    for attempt in range(_MAX_TRIALS):
        trial = Trial(graph, plan.float32, plan.float32_sums)
        if attempt == 0:
            for value, peak in (trial.too_large | trial.too_small).items():
                plan.rescaling.apply(graph, value, peak)
            if plan.rescaling.changed:
                continue
        plan.float32.update(_stretch(trial.too_large))
        plan.exact_weights.update(user for value in trial.too_large for user in value.users)
        plan.float32_sums.update(trial.overflowing, trial.unfollowed)
        plan.float32.update(trial.with_huge_weights)
        huge.update(trial.with_huge_weights)
        blame = trial.blame()
        variance = sum(map(sum, blame.values()))
        if not variance > allowed:
            break
        # The more a model magnifies errors, the more they vary from one input to the next.
        aim = max(min(budget**3 / sqrt(variance), allowed) / 2, budget**2 / 16)
        _cure(plan, blame, variance, aim, budget)
        if variance < _TRUSTED_GAIN**2 * aim:
            break
        allowed = max(2 * aim, budget**2 / 2)
    plan.exact_weights -= huge  # the writer finds those itself, and says so
    return plan


def _cure(
    plan: Plan, blame: dict[Node, Causes], variance: float, aim: float, budget: float
) -> None:
    """Remove the causes that give the most for their cost."""
    cures = [
        (error / _cost(node) / (_COST_OF_STORAGE if is_storage else 1), error, node, is_storage)
        for node, causes in blame.items()
        for is_storage, error in ((False, causes.arithmetic), (True, causes.storage))
        if error > budget**2 / 32 / len(blame) * (_COST_OF_STORAGE**2 if is_storage else 1)
    ]
    for _, error, node, is_storage in sorted(cures, key=lambda cure: -cure[0]):
        if variance <= (max(aim, budget**2 / 4) if is_storage else aim):
            continue
        variance -= error
        if is_storage:
            plan.float32.update(_stretch(node.outputs))
            plan.exact_weights.add(node)
        else:
            plan.float32_sums.add(node)


def _cost(node: Node) -> float:
    elements = sum(prod(sizes_of(value)) for value in node.outputs)
    return typical(node_multiply_adds(node)) + _COST_OF_AN_ELEMENT * elements


def _stretch(values: Iterable[Value]) -> set[Node]:
    """The nodes that give and read these values, and their copies."""

    def copies(value: Value) -> Iterator[Value]:
        for user in value.users:
            if Trait.MOVES_DATA in user.op.traits or user.op in (ops.Relu, ops.Pad):
                yield from user.outputs

    return {node for value in reachable(values, copies) for node in (value.producer, *value.users)}
