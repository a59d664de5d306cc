"""Unique names within a target's own rules."""

from __future__ import annotations

from collections.abc import Callable


class Names:
    def __init__(self, clean: Callable[[str], str] = str) -> None:
        self._clean = clean
        self._last_suffix: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        """The name, cleaned, with a number after it if it is taken."""
        name = base = self._clean(wanted)
        while name in self._last_suffix:
            self._last_suffix[base] += 1
            name = f"{base}_{self._last_suffix[base]}"
        self._last_suffix[name] = 0
        return name
