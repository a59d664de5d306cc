"""What `tune` found, as an SVG chart: latencies as bars, or error against latency."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil, floor, log10
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from nnconv.api.sources import FilePath
from nnconv.errors import OptionError
from nnconv.formats.backend.staging import check_writable
from nnconv.tuning.latency import Latency
from nnconv.tuning.results import Comparison, Tuning

KINDS = ("latency", "error")

_ROW, _LEFT, _BARS, _RIGHT, _TOP = 40, 16, 560, 200, 44
_PLOT_LEFT, _PLOT_WIDTH, _PLOT_HEIGHT, _LEGEND_ROW, _TICKS = 70, 660, 320, 18, 5
_COLOURS = {"fastest": "#2a7d4f", "tie": "#74b590", "slower": "#9aa5b1"}
_MAX_SHOWN, _MAX_LABEL = 40, 110
_LEAST_ERROR = 1e-8


class _Entry(NamedTuple):
    passes: str
    verdict: str
    latency: Latency
    """In the unit of the chart."""
    figures: str
    error: float
    is_best_trade_off: bool


class _Svg:
    def __init__(self, title: str, height: int) -> None:
        size = {"width": str(_LEFT + _BARS + _RIGHT), "height": str(height)}
        style = "font:12px sans-serif"
        self.root = Element("svg", size, xmlns="http://www.w3.org/2000/svg", style=style)
        self.add("rect", width="100%", height="100%", fill="white")
        self.add("text", title, x=_LEFT, y=22, style="font-weight:bold;font-size:14px")

    def add(self, tag: str, text: str | None = None, **attributes: object) -> None:
        written = {
            key: f"{v:.1f}" if isinstance(v, float) else str(v) for key, v in attributes.items()
        }
        SubElement(self.root, tag, written).text = text and "".join(filter(str.isprintable, text))


def check_chart(path: FilePath | None, kind: str) -> None:
    if kind not in KINDS:
        raise OptionError(f"the kind of chart must be 'latency' or 'error', not {kind!r}")
    if path is not None:
        if Path(path).suffix.lower() != ".svg":
            raise OptionError(f"a chart is an .svg file, which {str(path)!r} is not")
        check_writable(Path(path))


def draw(result: Tuning | Comparison, kind: str) -> str:
    if isinstance(result, Tuning):
        title = f"in {result.runtime}: median and quartiles of {result.rounds} rounds"
        unit, entries = "ms", _candidates(result)
    else:
        title = f"in {result.tunings[0].runtime}: geometric mean of {len(result.tunings)} models"
        unit, entries = f"relative to {result.baseline}", _means(result)
    shown = entries[:_MAX_SHOWN]
    if kind == "error" and shown:
        svg = _scatter(f"Error against latency {title}", unit, shown)
    else:
        svg = _bars(f"Latency {title}", shown)
    return tostring(svg.root, "unicode") + "\n"


def _candidates(tuning: Tuning) -> list[_Entry]:
    return [
        _Entry(
            own.passes,
            own.verdict,
            Latency(*(seconds * 1e3 for seconds in own.latency)),
            f"{own.latency.median * 1e3:.3g} ms, {own.layers} layers",
            own.error or 0,
            own.is_best_trade_off,
        )
        for own in tuning.candidates
        if own.latency and not own.same_as
    ]


def _means(comparison: Comparison) -> list[_Entry]:
    return [
        _Entry(passes, verdict, Latency(ratio, ratio, ratio), f"{ratio:.2f}", error or 0, is_best)
        for passes, verdict, ratio, error, is_best in comparison.means
        if ratio
    ]


def _bars(title: str, entries: Sequence[_Entry]) -> _Svg:
    svg = _Svg(title, _TOP + _ROW * len(entries) + 8)
    longest = max((own.latency.high for own in entries), default=1)
    for row, own in enumerate(entries):
        middle, low, high = (_BARS * time / longest for time in own.latency)
        y = _TOP + _ROW * row
        svg.add("text", own.passes[:_MAX_LABEL], x=_LEFT, y=y + 8)
        svg.add("rect", x=_LEFT, y=y + 13, width=middle, height=14, fill=_COLOURS[own.verdict])
        svg.add("line", x1=_LEFT + low, x2=_LEFT + high, y1=y + 20, y2=y + 20, stroke="black")
        svg.add("text", f"{own.figures}, {own.verdict}", x=_LEFT + high + 8, y=y + 24)
    return svg


def _scatter(title: str, unit: str, entries: Sequence[_Entry]) -> _Svg:
    bottom, right = _TOP + _PLOT_HEIGHT, _PLOT_LEFT + _PLOT_WIDTH
    svg = _Svg(title, bottom + 56 + _LEGEND_ROW * len(entries))
    powers = [log10(max(own.error, _LEAST_ERROR)) for own in entries]
    lowest, highest = ceil(min(powers)) - 1, floor(max(powers)) + 1
    longest = 1.1 * max(own.latency.high for own in entries)

    def x_of(time: float) -> float:
        return _PLOT_LEFT + _PLOT_WIDTH * time / longest

    def y_of(power: float) -> float:
        return bottom - _PLOT_HEIGHT * (power - lowest) / (highest - lowest)

    centred, to_the_left = "text-anchor:middle", "text-anchor:end"
    for decade in range(lowest, highest + 1):
        y = y_of(decade)
        svg.add("line", x1=_PLOT_LEFT, x2=right, y1=y, y2=y, stroke="#dde1e6")
        svg.add("text", f"1e{decade}", x=_PLOT_LEFT - 6, y=y + 4, style=to_the_left)
    for tick in range(_TICKS + 1):
        time = longest * tick / _TICKS
        svg.add("line", x1=x_of(time), x2=x_of(time), y1=_TOP, y2=bottom, stroke="#dde1e6")
        svg.add("text", f"{time:.3g}", x=x_of(time), y=bottom + 16, style=centred)
    svg.add("text", f"latency, {unit}", x=x_of(longest / 2), y=bottom + 34, style=centred)
    svg.add("text", "error", transform=f"translate(22,{(_TOP + bottom) // 2}) rotate(-90)")
    for number, (own, power) in enumerate(zip(entries, powers), 1):
        (middle, low, high), y = map(x_of, own.latency), y_of(power)
        colour = _COLOURS["fastest" if own.is_best_trade_off else "slower"]
        svg.add("line", x1=low, x2=high, y1=y, y2=y, stroke=colour)
        svg.add("circle", cx=middle, cy=y, r=5, fill=colour)
        svg.add("text", str(number), x=middle, y=y - 9, style=centred)
        row = bottom + 40 + _LEGEND_ROW * number
        mark = ", a best trade-off" if own.is_best_trade_off else ""
        legend = f"{number}: {own.figures}, error {own.error:.2g}{mark}: {own.passes}"
        svg.add("circle", cx=_LEFT + 5, cy=row - 4, r=5, fill=colour)
        svg.add("text", legend[:_MAX_LABEL], x=_LEFT + 16, y=row)
    return svg
