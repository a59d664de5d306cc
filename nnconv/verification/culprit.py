"""Finds the pass, and the rewrite in it, that makes a conversion wrong."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from nnconv.errors import NnconvError
from nnconv.ir import Graph

Convert = Callable[[Sequence[str], int | None], tuple[Graph, Path]]
"""(passes, most rewrites) -> the optimised graph and the file written from it."""

_ALL_REWRITES = 2**60


class Culprit(NamedTuple):
    step: str | None
    """None if the model is wrong without any optional pass."""
    rewrite: str = ""
    number: int = 0
    """`--max-rewrites` with one less gives a right model."""


def find_culprit(
    passes: Sequence[str],
    convert: Convert,
    matches: Callable[[Path], bool],
    max_rewrites: int | None = None,
) -> Culprit:
    """Bisect first the passes, then the rewrites. The conversion with all of them is wrong."""

    def is_wrong(count: int, rewrites: int | None = max_rewrites) -> bool:
        try:
            return not matches(convert(passes[:count], rewrites)[1])
        except NnconvError:
            return True

    def rewrites_in(count: int) -> int:
        limit = _ALL_REWRITES if max_rewrites is None else max_rewrites
        return convert(passes[:count], limit)[0].info.rewrites

    count = bisect_left(range(len(passes)), True, key=is_wrong)
    if count == 0:
        return Culprit(None)
    before, after = rewrites_in(count - 1), rewrites_in(count)
    number = before + bisect_left(range(before, after), True, key=lambda n: is_wrong(count, n))
    if number == before:  # the pass changes the graph by itself, not through rules
        return Culprit(passes[count - 1])
    return Culprit(passes[count - 1], convert(passes[:count], number)[0].rewrites.last, number)
