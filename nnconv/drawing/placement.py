"""Has Graphviz place the boxes. It is given sizes and numbers only, never a name."""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

from nnconv.drawing.boxes import Box, Panel
from nnconv.errors import OptionError
from nnconv.limits import MAX_PLOT_ARROW_ROWS, MAX_PLOT_SECONDS

_POINTS_PER_INCH = 72
_ADVICE = "Cut out a part with --inputs and --outputs."

Point = tuple[float, float]


class Placement(NamedTuple):
    """In points, with y downwards."""

    centres: dict[Box, Point]
    arrows: dict[Box, list[list[Point]]]
    """The Bézier points of each arrow into a box."""


def find_dot() -> str:
    dot = shutil.which("dot")
    if dot is None:
        raise OptionError(
            "plots need Graphviz's `dot`, which is not on the PATH. Install it with "
            "`apt install graphviz` or `brew install graphviz`, or from graphviz.org."
        )
    return dot


def place(panels: Sequence[Panel]) -> Placement:
    """All panels go into one run, which gives their rows the same heights."""
    boxes = [box for panel in panels for box in panel.boxes]
    if sum(box.row - parent.row for box in boxes for parent in box.parents) > MAX_PLOT_ARROW_ROWS:
        raise OptionError(f"the model has too many long connections to plot. {_ADVICE}")
    placement = Placement({}, {box: [] for box in boxes})
    for line in _run_dot(_dot_text(boxes)).replace("\\\n", "").splitlines():
        kind, *words = line.split()
        if kind == "node":
            placement.centres[boxes[int(words[0])]] = _points(words[1:3])[0]
        elif kind == "edge":
            placement.arrows[boxes[int(words[1])]].append(_points(words[3 : 3 + 2 * int(words[2])]))
    return placement


def _dot_text(boxes: Sequence[Box]) -> str:
    numbers = {box: number for number, box in enumerate(boxes)}
    lines = [
        "digraph { ranksep=0.28 nodesep=0.3 nslimit=3",
        'node [shape=box fixedsize=true label=""] edge [dir=none]',
    ]
    for box, number in numbers.items():
        width, height = (length / _POINTS_PER_INCH for length in box.size)
        lines.append(f"{number} [width={width:.3f} height={height:.3f}]")
        for parent in box.parents:
            rows = box.row - parent.row
            lines.append(
                f"{numbers[parent]} -> {number} [minlen={rows} weight={2 if rows < 4 else 1}]"
            )
    return "\n".join([*lines, "}"])


def _run_dot(text: str) -> str:
    try:
        return subprocess.run(
            [find_dot(), "-Tplain"],
            input=text,
            capture_output=True,
            text=True,
            timeout=MAX_PLOT_SECONDS,
            check=True,
        ).stdout
    except subprocess.TimeoutExpired:
        raise OptionError(f"Graphviz found no layout in {MAX_PLOT_SECONDS} s. {_ADVICE}") from None
    except subprocess.CalledProcessError as error:
        raise OptionError(f"Graphviz failed: {error.stderr.strip() or error}") from None
    except OSError as error:
        raise OptionError(f"cannot run Graphviz: {error.strerror}") from None


def _points(words: Sequence[str]) -> list[Point]:
    numbers = [float(word) * _POINTS_PER_INCH for word in words]
    return [(x, -y) for x, y in zip(numbers[::2], numbers[1::2])]
