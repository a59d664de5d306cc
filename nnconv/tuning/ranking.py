"""Says which orders are faster, and which to use, as far as the measurements can tell."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import inf
from statistics import geometric_mean, median

from nnconv.tuning.latency import is_slower, summary
from nnconv.tuning.results import Candidate, Comparison, Mean, Tuning

ROUNDING_ERROR = 1e-4
"""Errors below this come from the order of float32 sums, and count as equal."""


def ranked(candidates: Sequence[Candidate], rivals: int = 1) -> list[Candidate]:
    """The fastest first, with a verdict for each one that has samples."""
    timed = [own for own in candidates if own.samples]
    timed.sort(key=lambda own: median(own.samples))

    def judged(own: Candidate) -> Candidate:
        if own.samples == timed[0].samples:
            verdict = "fastest"
        else:
            verdict = "slower" if is_slower(own.samples, timed[0].samples, rivals) else "tie"
        is_beaten = any(_beats(other, own, rivals) for other in timed)
        return own._replace(
            verdict=verdict, latency=summary(own.samples), is_best_trade_off=not is_beaten
        )

    return [*map(judged, timed), *(own for own in candidates if not own.samples)]


def _error(own: Candidate) -> float:
    return max(own.error or 0, ROUNDING_ERROR)


def _beats(one: Candidate, other: Candidate, rivals: int) -> bool:
    if _error(one) <= _error(other) and is_slower(other.samples, one.samples, rivals):
        return True
    return _error(one) < _error(other) and not is_slower(one.samples, other.samples, rivals)


def recommended(candidates: Sequence[Candidate], baseline: str = "default") -> str | None:
    """Among ties the measurements cannot choose, so the usual order or the exact figures do."""

    def merit(own: Candidate) -> tuple[bool, float, int, int, int]:
        work = own.multiply_adds or 0
        return own.passes != baseline, _error(own), work, own.layers, len(own.passes)

    ties = [own for own in candidates if own.verdict in ("fastest", "tie")]
    return min(ties, key=merit).passes if ties else None


def compared(tunings: list[Tuning], orders: Sequence[str], rivals: int) -> Comparison:
    """Ranks the orders as if on one model, whose rounds are the geometric means of the models'."""
    by_model = [{own.passes: own for own in tuning.candidates} for tuning in tunings]
    results = {order: [own[order] for own in by_model] for order in orders}
    right = [order for order in orders if all(own.samples for own in results[order])]
    baseline = "default" if "default" in right else next(iter(right), None)
    pooled = ranked([_pooled(own) for own in results.values()], rivals)
    means = [
        Mean(
            own.passes,
            own.verdict,
            _ratio(results, own.passes, baseline) if baseline and own.samples else None,
            own.error,
            own.is_best_trade_off,
        )
        for own in pooled
    ]
    means.sort(key=lambda own: own.ratio or inf)
    return Comparison(tunings, means, recommended(pooled), baseline)


def _pooled(results: Sequence[Candidate]) -> Candidate:
    """One order on all the models."""
    failures = [own.verdict for own in results if not own.matches]
    return Candidate(
        results[0].passes,
        failures[0] if failures else "untimed",
        sum(own.layers for own in results),
        error=max((own.error for own in results if own.error is not None), default=None),
        multiply_adds=sum(own.multiply_adds or 0 for own in results),
        samples=[geometric_mean(turns) for turns in zip(*(own.samples for own in results))],
    )


def _ratio(results: Mapping[str, Sequence[Candidate]], order: str, baseline: str) -> float:
    pairs = zip(results[order], results[baseline])
    return geometric_mean(median(own.samples) / median(base.samples) for own, base in pairs)
