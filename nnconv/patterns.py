"""How options name layers and tensors: exactly, or else by regular expression."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterable, Iterator


def each_pattern(given: str | Iterable[str], names: Container[str]) -> Iterator[str]:
    """Commas part them, unless they are in a name or in a count such as {1,2}."""
    for item in [given] if isinstance(given, str) else given:
        yield from [item] if item in names else re.split(r",(?![^{]*\})", item)


def matchers(pattern: str) -> list[Callable[[str], object]]:
    """To try in turn: one for whole names, and one for those that start with a match."""
    try:
        expression = re.compile(pattern)
    except (re.error, OverflowError, RecursionError):
        return []
    return [expression.fullmatch, expression.match] if pattern else []
