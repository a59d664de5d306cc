"""Text from model files, made safe for a terminal and aligned in columns."""

from __future__ import annotations

from collections.abc import Sequence
from unicodedata import combining, east_asian_width

from nnconv.errors import printable

_MAX_ALIGNED = 72
"""A longer cell pushes its own row out of line, and does not widen every other."""


def table(rows: Sequence[Sequence[str]], alignments: str) -> str:
    """`alignments` has a "<" or ">" for each column."""
    cells = [[*map(printable, row)] for row in rows]
    widths = [
        max([n for n in map(_width, column) if n <= _MAX_ALIGNED], default=0)
        for column in zip(*cells)
    ]

    def padded(cell: str, width: int, alignment: str) -> str:
        gap = " " * (width - _width(cell))
        return cell + gap if alignment == "<" else gap + cell

    return "\n".join("  ".join(map(padded, row, widths, alignments)).rstrip() for row in cells)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(2 if east_asian_width(c) in "WF" else 1 for c in text if not combining(c))
