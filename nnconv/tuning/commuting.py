"""Finds the pairs of passes whose order matters on a model. It compares bytes, not times."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nnconv.errors import NnconvError
from nnconv.ir import Graph
from nnconv.tuning.orders import Orders
from nnconv.tuning.results import Pair
from nnconv.tuning.workbench import Workbench


class _Outcome(NamedTuple):
    """Empty for an order that does not convert."""

    digest: bytes = b""
    layers: int | None = None
    multiply_adds: int | None = None


def non_commuting(bench: Workbench, orders: Orders, steps: Sequence[str]) -> Iterator[Pair]:
    """Each step is tried with every later one, on the graph that the steps before it leave."""

    def run(start: Graph | None, *names: str) -> Graph | None:
        """None if a pass fails."""
        passes = orders.passes(orders.named(names))
        try:
            return None if start is None else bench.optimize(passes, start)
        except NnconvError:
            return None

    def has_last_rewritten(graph: Graph | None) -> bool:
        return graph is None or graph.info.rewrite_counts[-1][1] > 0

    def outcome(graph: Graph | None) -> _Outcome:
        if graph is None:
            return _Outcome()
        try:
            compiled = bench.save(graph)
        except NnconvError:
            return _Outcome()
        digest = compiled.digest()
        compiled.discard()
        return _Outcome(digest, compiled.report.target_layers, bench.total_multiply_adds(graph))

    start = bench.source
    done: list[str] = []
    for index, first in enumerate(steps):
        after_first = run(start, first)
        for second in steps[index + 1 :]:
            bench.settings.say(f"swapping {first} and {second}")
            after_second = run(start, second)
            forward, swapped = run(after_first, second), run(after_second, first)
            places_of = [(after_first, swapped), (after_second, forward)]
            if not all(any(map(has_last_rewritten, places)) for places in places_of):
                continue  # one of the two does nothing in either place
            own, other = outcome(forward), outcome(swapped)
            if own.digest != other.digest:
                layers, work = (own.layers, other.layers), (own.multiply_adds, other.multiply_adds)
                yield Pair(first, second, orders.named(done), layers, work)
        if after_first is not None:
            start, done = after_first, [*done, first]
