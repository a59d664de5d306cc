"""How options name layers and tensors: exactly, or else by regular expression or wildcards."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterable, Iterator
from fnmatch import fnmatchcase
from functools import partial


def each_pattern(given: str | Iterable[str], names: Container[str]) -> Iterator[str]:
    """Commas part them, unless they are in a name or in a count such as {1,2}."""
    for item in [given] if isinstance(given, str) else given:
        yield from [item] if item in names else re.split(r",(?![^{]*\})", item)


def matchers(pattern: str) -> list[Callable[[str], object]]:
    """To try in turn: for whole names, for those that start with a match, and for wildcards."""
    wildcards = partial(fnmatchcase, pat=pattern)
    try:
        expression = re.compile(pattern)
    except (re.error, OverflowError, RecursionError):
        return [wildcards]
    return [expression.fullmatch, expression.match, wildcards] if pattern else []
