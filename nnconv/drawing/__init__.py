"""Draws a source and its conversion side by side, as SVG."""

from __future__ import annotations

from pathlib import Path

from nnconv.drawing.boxes import panels_of
from nnconv.drawing.placement import find_dot, place
from nnconv.drawing.svg import render
from nnconv.errors import OptionError
from nnconv.ir import Graph


def check_plot(path: Path) -> None:
    """Refuse what would fail whatever the model, before any work is done."""
    if path.suffix.lower() != ".svg":
        raise OptionError(f"a plot is an SVG file, so {str(path)!r} must end in .svg")
    find_dot()


def draw(source: Graph, converted: Graph) -> bytes:
    panels = panels_of(source, converted)
    return render(panels, place(panels)).encode()
