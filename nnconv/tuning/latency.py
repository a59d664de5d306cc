"""Times models in turn, so that whatever else the machine does slows them all alike."""

from __future__ import annotations

import random
from collections.abc import Callable, Mapping, Sequence
from math import comb
from statistics import median, quantiles
from typing import NamedTuple

Timer = Callable[[], float]
"""Runs one model for a moment, and gives the seconds that one inference took."""

_SMALLEST_DIFFERENCE = 0.02
_CHANCE = 0.01


class Latency(NamedTuple):
    """In seconds."""

    median: float
    low: float
    high: float
    """The quartiles."""


def time_in_turns(timers: Mapping[str, Timer], rounds: int, seed: int) -> dict[str, list[float]]:
    rng, keys = random.Random(seed), list(timers)
    times: dict[str, list[float]] = {key: [] for key in keys}
    for _ in range(rounds):
        for key in rng.sample(keys, len(keys)):
            times[key].append(timers[key]())
    return times


def summary(times: Sequence[float]) -> Latency:
    low, middle, high = quantiles(times, n=4, method="inclusive")
    return Latency(middle, low, high)


def is_slower(times: Sequence[float], than: Sequence[float], rivals: int = 1) -> bool:
    """Whether it loses by a margin, and in more rounds than chance would explain (a sign test).

    The best of many `rivals` has had as many chances to be lucky, so it has to win more often.
    """
    rounds, losses = len(times), sum(a > b for a, b in zip(times, than))
    chance = sum(comb(rounds, count) for count in range(losses, rounds + 1)) / 2**rounds
    is_steady = chance <= max(_CHANCE / rivals, min(2**-rounds, _CHANCE))
    return is_steady and median(a / b for a, b in zip(times, than)) > 1 + _SMALLEST_DIFFERENCE
