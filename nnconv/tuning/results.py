"""What `tune` finds, and its JSON and CSV."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from math import isfinite
from typing import Any, NamedTuple

from nnconv.tuning.latency import Latency

JSON_VERSION = 1


class Candidate(NamedTuple):
    passes: str
    verdict: str
    """fastest, tie, slower, untimed (a search dropped it), wrong or refused"""
    layers: int = 0
    size: int = 0
    """Bytes of all its files."""
    timings: Sequence[tuple[str, float]] = ()
    """(step, seconds) of compiling it, without reading the source."""
    latency: Latency | None = None
    same_as: str | None = None
    """An earlier order that gave the same bytes, and was measured for both."""
    fault: str = ""
    files: Sequence[str] = ()
    error: float | None = None
    """Its largest error, as `verify` measures it. None if it did not run."""
    multiply_adds: int | None = None
    samples: Sequence[float] = ()
    """The seconds of each round, in order."""
    rewrite_counts: Sequence[tuple[str, int]] = ()
    is_best_trade_off: bool = False
    """Whether no other is better in latency or error without being worse in the other."""
    traceback: str = ""
    """If a pass failed."""

    @property
    def matches(self) -> bool:
        return self.verdict not in ("wrong", "refused")


class Pair(NamedTuple):
    """Two passes that give different models when they are swapped."""

    first: str
    second: str
    after: str
    """The passes that ran before both."""
    layers: tuple[int | None, int | None]
    """In this order, and swapped. None where it did not convert."""
    multiply_adds: tuple[int | None, int | None]


class Tuning(NamedTuple):
    candidates: list[Candidate]
    """The fastest first."""
    best: str | None
    """What to give `--passes`; None if no order gives a right model."""
    runtime: str
    rounds: int
    model: str = ""
    non_commuting: Sequence[Pair] | None = None
    """None unless it was asked for."""

    def to_json(self) -> str:
        return as_json(_tuning_record(self))

    def to_csv(self) -> str:
        return as_csv(_record(own) | {"model": self.model} for own in self.candidates)


class Mean(NamedTuple):
    """One order over several models."""

    passes: str
    verdict: str
    """fastest, tie or slower; or else wrong or refused, if it is so for any model"""
    ratio: float | None = None
    """The geometric mean of its median latencies, each over that of the baseline."""
    error: float | None = None
    """The largest on any model."""
    is_best_trade_off: bool = False


class Comparison(NamedTuple):
    tunings: list[Tuning]
    """One for each model."""
    means: list[Mean]
    """The fastest first."""
    best: str | None
    baseline: str | None

    def to_json(self) -> str:
        means = [own._asdict() | {"error": finite(own.error)} for own in self.means]
        tunings = [_tuning_record(own) for own in self.tunings]
        return as_json(self._asdict() | {"tunings": tunings, "means": means})

    def to_csv(self) -> str:
        ratios = {own.passes: own.ratio for own in self.means}
        return as_csv(
            _record(own) | {"model": tuning.model, "mean_ratio": ratios[own.passes]}
            for tuning in self.tunings
            for own in tuning.candidates
        )


def finite(error: float | None) -> float | None:
    """JSON has no infinity."""
    return error if error is not None and isfinite(error) else None


def latency_record(latency: Latency | None) -> dict[str, float | None]:
    keys = ("latency_ms", "low_ms", "high_ms")
    return {key: s * 1e3 for key, s in zip(keys, latency)} if latency else dict.fromkeys(keys)


def _record(own: Candidate) -> dict[str, Any]:
    return {
        "passes": own.passes,
        "verdict": own.verdict,
        "matches": own.matches,
        **latency_record(own.latency),
        "layers": own.layers,
        "bytes": own.size,
        "compile_ms": sum(seconds for _, seconds in own.timings) * 1e3,
        "steps_ms": [(step, seconds * 1e3) for step, seconds in own.timings],
        "same_as": own.same_as,
        "fault": own.fault,
        "files": list(own.files),
        "error": finite(own.error),
        "multiply_adds": own.multiply_adds,
        "samples_ms": [seconds * 1e3 for seconds in own.samples],
        "rewrite_counts": list(own.rewrite_counts),
        "is_best_trade_off": own.is_best_trade_off,
    }


def _tuning_record(tuning: Tuning) -> dict[str, Any]:
    pairs = tuning.non_commuting
    return tuning._asdict() | {
        "candidates": [_record(own) for own in tuning.candidates],
        "non_commuting": None if pairs is None else [pair._asdict() for pair in pairs],
    }


def as_json(record: Mapping[str, Any]) -> str:
    return json.dumps({"version": JSON_VERSION, **record}, indent=2)


def by_step(pairs: Iterable[tuple[str, float]]) -> str:
    return "; ".join(
        f"{step} {number:.2f}" if isinstance(number, float) else f"{step} {number}"
        for step, number in pairs
    )


def _cell(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    return by_step(value) if value and isinstance(value[0], tuple) else ";".join(map(str, value))


def as_csv(records: Iterable[Mapping[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for index, record in enumerate(records):
        if index == 0:
            writer.writerow(record)
        writer.writerow(map(_cell, record.values()))
    return text.getvalue().rstrip("\n")
