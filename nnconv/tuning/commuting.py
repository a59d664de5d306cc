"""Finds the pairs of passes whose order matters on a model. It compares bytes, not times."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from nnconv.errors import NnconvError
from nnconv.ir import Graph
from nnconv.tuning.orders import Orders
from nnconv.tuning.results import Pair
from nnconv.tuning.workbench import Workbench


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

    def outcome(graph: Graph | None) -> tuple[bytes | None, int | None, int | None]:
        try:
            compiled = None if graph is None else bench.save(graph)
        except NnconvError:
            compiled = None
        if compiled is None:
            return None, None, None
        digest = compiled.digest()
        compiled.discard()
        return digest, compiled.report.target_layers, bench.total_multiply_adds(compiled.optimised)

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
            digests, layers, work = zip(outcome(forward), outcome(swapped))
            if digests[0] != digests[1]:
                yield Pair(first, second, orders.named(done), layers, work)
        if after_first is not None:
            start, done = after_first, [*done, first]
