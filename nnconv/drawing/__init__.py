"""Draws a graph, or a source and its conversion side by side, as SVG."""

from __future__ import annotations

from pathlib import Path

from nnconv.drawing.boxes import panel_of, panels_of
from nnconv.drawing.placement import find_dot, place
from nnconv.drawing.svg import render
from nnconv.errors import OptionError
from nnconv.ir import Graph
from nnconv.ir.graph import require_graph


class Plot:
    """A drawing that a notebook shows. `svg` is its text."""

    def __init__(self, svg: str) -> None:
        self.svg = svg

    def _repr_svg_(self) -> str:
        return self.svg


def plot(graph: Graph, after: Graph | None = None) -> Plot:
    """Draw a graph. Given what `load` and `optimize` returned, draw both and what was fused."""
    for given in [graph] if after is None else [graph, after]:
        require_graph(given, "plot")
    if after is not None and (graph.target is not None or after.target is None):
        raise OptionError("of two graphs, the first comes from `load`, the second from `optimize`")
    panels = [panel_of(graph)] if after is None else panels_of(graph, after)
    return Plot(render(panels, place(panels)))


def check_plot(path: Path) -> None:
    """Refuse what would fail whatever the model, before any work is done."""
    if path.suffix.lower() != ".svg":
        raise OptionError(f"a plot is an SVG file, so {str(path)!r} must end in .svg")
    find_dot()


def draw(source: Graph, converted: Graph) -> bytes:
    panels = panels_of(source, converted)
    return render(panels, place(panels)).encode()
