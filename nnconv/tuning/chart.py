"""The candidates' latencies as an SVG bar chart."""

from __future__ import annotations

from xml.etree.ElementTree import Element, SubElement, tostring

from nnconv.tuning.contest import Tuning

_ROW, _LEFT, _BARS, _RIGHT, _TOP = 40, 16, 560, 200, 44
_COLOURS = {"fastest": "#2a7d4f", "tie": "#74b590", "slower": "#9aa5b1", "wrong": "#c0392b"}
_MAX_BARS, _MAX_LABEL = 40, 110


def chart(tuning: Tuning) -> str:
    shown = [own for own in tuning.candidates if own.latency and not own.same_as][:_MAX_BARS]
    longest = max((own.latency.high for own in shown if own.latency), default=1)
    size = {"width": str(_LEFT + _BARS + _RIGHT), "height": str(_TOP + _ROW * len(shown) + 8)}
    svg = Element("svg", size, xmlns="http://www.w3.org/2000/svg", style="font:12px sans-serif")

    def add(tag: str, text: str | None = None, **attributes: object) -> None:
        written = {
            key: f"{v:.1f}" if isinstance(v, float) else str(v) for key, v in attributes.items()
        }
        SubElement(svg, tag, written).text = text and "".join(filter(str.isprintable, text))

    add("rect", width="100%", height="100%", fill="white")
    title = f"Latency in {tuning.runtime}: median and quartiles of {tuning.rounds} rounds"
    add("text", title, x=_LEFT, y=22, style="font-weight:bold;font-size:14px")
    for row, own in enumerate(shown):
        assert own.latency is not None
        middle, low, high = (_BARS * seconds / longest for seconds in own.latency)
        y = _TOP + _ROW * row
        add("text", own.passes[:_MAX_LABEL], x=_LEFT, y=y + 8)
        add("rect", x=_LEFT, y=y + 13, width=middle, height=14, fill=_COLOURS[own.verdict])
        add("line", x1=_LEFT + low, x2=_LEFT + high, y1=y + 20, y2=y + 20, stroke="black")
        figures = f"{own.latency.median * 1e3:.3g} ms, {own.layers} layers, {own.verdict}"
        add("text", figures, x=_LEFT + high + 8, y=y + 24)
    return tostring(svg, "unicode") + "\n"
