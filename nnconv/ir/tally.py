"""Counts the rewrites of a graph, for `--max-rewrites` and the statistics of passes."""

from __future__ import annotations

from typing import Any


class RewriteLimitReached(BaseException):
    """Ends a pass between two rewrites. It is no `Exception`, so that the pass cannot catch it."""


class Tally:
    def __init__(self) -> None:
        self.count = 0
        self.limit: int | None = None
        self.last = ""
        self.rules: list[Any] = []
        """Those that the current pass has tried."""
        self.is_watching = False
        """True while a pass runs with no rewrite open, when any change counts as one."""

    def spend(self, description: str) -> None:
        if self.count == self.limit:
            raise RewriteLimitReached
        self.count, self.last = self.count + 1, description
