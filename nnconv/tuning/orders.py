"""Which orders of passes to try."""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import permutations

from nnconv.errors import OptionError
from nnconv.passes.manager.registry import PASSES, parse_passes

MAX_PERMUTED = 6
_ALWAYS_RUN_LAST = ("split", "toposort")


def as_option(passes: str | Iterable[str]) -> str:
    return (passes if isinstance(passes, str) else ",".join(passes)) or "none"


def all_orders(passes: str | Iterable[str]) -> list[str]:
    names = as_option(passes).split(",")
    if len(names) > MAX_PERMUTED:
        raise OptionError(f"at most {MAX_PERMUTED} passes can be permuted; search with a budget")
    return list(dict.fromkeys(map(",".join, permutations(names))))


def neighbours(starts: Sequence[str], default: str, seed: int) -> Iterator[str]:
    """First each order with one pass left out, then random small changes, without end.

    It reads `starts` anew for each, so that the caller can steer it towards the best so far.
    """
    rng = random.Random(seed)
    optional = [
        name for name, own in PASSES.items() if own.built_in and name not in _ALWAYS_RUN_LAST
    ]

    def steps(order: str) -> list[str]:
        return [str(step) for step in parse_passes(order, default)]

    for name in dict.fromkeys(step.partition(":")[0] for step in steps(starts[0])):
        yield f"{starts[0]},-{name}"
    while True:
        order = steps(rng.choice(starts))
        for _ in range(rng.randint(1, 3)):
            taken = order.pop(rng.randrange(len(order))) if order and rng.random() < 0.7 else None
            if taken is None or rng.random() < 0.6:
                order.insert(rng.randint(0, len(order)), taken or rng.choice(optional))
        yield as_option(order)
