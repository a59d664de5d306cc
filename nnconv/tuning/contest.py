"""Compiles orders of passes for one model, checks the results, and times those that differ."""

from __future__ import annotations

from math import inf, isfinite
from pathlib import Path
from time import monotonic

from nnconv.errors import MismatchError, NnconvError, PassError, RunError
from nnconv.ir import Graph
from nnconv.tuning.latency import Timer, time_in_turns
from nnconv.tuning.orders import Orders
from nnconv.tuning.ranking import ranked
from nnconv.tuning.results import Candidate
from nnconv.tuning.workbench import Compiled, Workbench

_SEARCH_ROUNDS = 3
_MAX_ROUNDS = 100
_MAX_FINALISTS = 8
_MAX_STALE_TRIES = 200


class Contest:
    def __init__(self, bench: Workbench, orders: Orders) -> None:
        self.bench, self.orders, self.settings = bench, orders, bench.settings
        self.entries: dict[str, Candidate] = {}
        self.timers: dict[str, Timer] = {}
        """For the right models, one for each that differs."""
        self.rounds = 0
        self._by_bytes: dict[bytes, str] = {}
        self._by_active_steps: dict[tuple[str, ...], str] = {}
        self._changed_inputs: dict[str, list[str]] = {}

    def enter(self, order: str, rival_of: str | None = None) -> bool:
        """Compile and check an order; return whether it gave a new, right model.

        A search's order is left out unless it could take the place of the one that it rivals.
        """
        if order in self.entries or order in self._changed_inputs:
            return False
        self.settings.say(f"trying order {len(self.entries) + 1}")
        try:
            graph = self.bench.optimize(self.orders.passes(order))
            changed = self._changed_inputs[order] = [name for name, _ in graph.info.input_changes]
            is_new = self._has_new_rewrites(order, graph)
            if rival_of and (not is_new or changed != self._changed_inputs[rival_of]):
                return False
            compiled = self.bench.save(graph)
            twin = self._by_bytes.setdefault(compiled.digest(), order)
            if twin != order:
                compiled.discard()
                if rival_of:
                    return False
            entry = self._described(order, compiled, twin)
        except NnconvError as error:
            if not rival_of or str(error) not in [own.fault for own in self.entries.values()]:
                trace = error.traceback() if isinstance(error, PassError) else ""
                self.entries[order] = Candidate(order, "refused", fault=str(error), traceback=trace)
            return False
        if twin == order:
            entry = self._checked(entry, compiled)
        self.entries[order] = entry._replace(multiply_adds=self.bench.total_multiply_adds(graph))
        return order in self.timers

    def _has_new_rewrites(self, order: str, graph: Graph) -> bool:
        """Orders that differ only in passes that did nothing give the same model, unwritten."""
        counts = graph.info.rewrite_counts[len(self.bench.source.info.rewrite_counts) :]
        active = tuple(step for step, (_, count) in zip(self.orders.steps(order), counts) if count)
        return self._by_active_steps.setdefault(active, order) == order

    def _described(self, order: str, compiled: Compiled, twin: str) -> Candidate:
        # A first run pays for imports and cold caches, so the order is compiled once more.
        again = self.bench.save(self.bench.optimize(self.orders.passes(order)))
        size = sum(Path(file).stat().st_size for file in again.report.files)
        again.discard()
        before = self.bench.source.info
        both = zip(compiled.report.timings, again.report.timings)
        timings = [(step, min(first, second)) for (step, first), (_, second) in both]
        entry = Candidate(order, "wrong", files=compiled.report.files)
        if twin != order:
            entry = self.entries[twin]._replace(passes=order, same_as=twin, files=())
        return entry._replace(
            layers=compiled.report.target_layers,
            size=size,
            timings=timings[len(before.timings) :],
            rewrite_counts=compiled.optimised.info.rewrite_counts[len(before.rewrite_counts) :],
        )

    def _checked(self, entry: Candidate, compiled: Compiled) -> Candidate:
        try:
            trial = self.bench.try_out(compiled)
        except (RunError, MismatchError) as error:
            if not self.bench.has_run_source:
                raise
            return entry._replace(fault=error.args[0])
        if trial.error > trial.tolerance or not isfinite(trial.error):
            fault = f"its error is {trial.error:.2g}, above {trial.tolerance:g}"
            return entry._replace(error=trial.error, fault=fault)
        self.timers[entry.passes] = trial.time
        return entry._replace(verdict="untimed", error=trial.error)

    def search(self, deadline: float) -> list[str]:
        """Climb from the orders given, and return those with the best few."""
        given, seed = list(self.timers), self.settings.seed
        if not given:
            return given
        base = given[0]
        starts, relative, stale = [base], {base: 1.0}, 0

        def most_promising(count: int) -> list[str]:
            """A few rounds can mislead, so the order with the least work is always among them."""
            lightest = min(relative, key=lambda order: self.entries[order].multiply_adds or inf)
            fastest = sorted(relative, key=relative.__getitem__)
            return list(dict.fromkeys([lightest, *fastest]))[:count]

        for order in self.orders.neighbours(starts, seed):
            if monotonic() > deadline or (stale := stale + 1) > _MAX_STALE_TRIES:
                break
            if self.enter(order, rival_of=base):
                pair = {key: self.timers[key] for key in (base, order)}
                usual, own = map(min, time_in_turns(pair, _SEARCH_ROUNDS, seed).values())
                relative[order], stale = own / usual, 0
                starts[:] = most_promising(3)
        return list(dict.fromkeys(given + most_promising(_MAX_FINALISTS)))

    def final(self, finalists: list[str], deadline: float | None = None) -> list[Candidate]:
        """The candidates, the fastest first. A search's final goes on until its `deadline`."""
        self.settings.say(f"timing {len(finalists)} models")
        timers = {order: self.timers[order] for order in finalists}
        times = time_in_turns(timers, self.settings.rounds, self.settings.seed)
        self.rounds = self.settings.rounds
        while deadline and finalists[1:] and monotonic() < deadline and self.rounds < _MAX_ROUNDS:
            self.rounds += 1
            for order, more in time_in_turns(timers, 1, self.settings.seed + self.rounds).items():
                times[order] += more
        candidates = [
            entry._replace(samples=times.get(entry.same_as or order, ()))
            for order, entry in self.entries.items()
        ]
        return ranked(candidates, rivals=max(len(finalists) - 1, 1) if deadline else 1)
