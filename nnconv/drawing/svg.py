"""Turns placed boxes into SVG. Every name is escaped text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from html import escape

from nnconv.drawing.boxes import CHARACTER_WIDTH, FONT_SIZE, LINE_HEIGHT, Box, Panel, columns
from nnconv.drawing.placement import Placement, Point

_MARGIN = 24
_TOP = 92
_TITLE_SIZE = 14
_LEGEND = {
    "port": "input, output",
    "layer": "layer",
    "fused": "fused (same colour)",
    "removed": "removed",
    "added": "added",
}
_PAINT = {
    "port": 'fill="#dfe5ec" stroke="#334155" rx="14"',
    "layer": 'fill="#ffffff" stroke="#64748b" rx="4"',
    "removed": 'fill="#f8f8f8" stroke="#dc2626" stroke-dasharray="4 3" rx="4"',
    "added": 'fill="#e9edf2" stroke="none" rx="4"',
}
_GROUP_COLOURS = (
    ("#dbeafe", "#2563eb"),
    ("#fef0c7", "#c2710c"),
    ("#d5f5e3", "#15803d"),
    ("#f0e1fd", "#8b3fd1"),
    ("#ffe1e6", "#d1345b"),
)
_ARROWHEAD = (
    '<defs><marker id="head" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="7" markerHeight="7" '
    'orient="auto"><path d="M0 0L8 4L0 8z" fill="#64748b"/></marker></defs>'
)


def render(panels: Sequence[Panel], placement: Placement) -> str:
    extents = [_extent(panel, placement) for panel in panels]
    top = min(corner[1] for corner, _ in extents)
    height = max(corner[1] for _, corner in extents) - top + _TOP + _MARGIN
    body, legend_width = _legend()
    x = 0.0
    for panel, ((left, _), (right, _)) in zip(panels, extents):
        title_width = columns(panel.title) * CHARACTER_WIDTH * _TITLE_SIZE / FONT_SIZE
        width = max(right - left, title_width, legend_width / len(panels)) + 2 * _MARGIN
        middle = x + width / 2
        if x:
            body.append(f'<path d="M{x:.1f} 48V{height - _MARGIN:.1f}" stroke="#cbd5e1"/>')
        body.append(_text(middle, 68, panel.title, f'font-size="{_TITLE_SIZE}" font-weight="bold"'))
        shift = f"{middle - (left + right) / 2:.1f} {_TOP - top:.1f}"
        body += [f'<g transform="translate({shift})">', *_panel(panel, placement), "</g>"]
        x += width
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{x:.0f}" height="{height:.0f}" '
        f'viewBox="0 0 {x:.0f} {height:.0f}" font-family="DejaVu Sans Mono, Menlo, monospace" '
        f'font-size="{FONT_SIZE}" text-anchor="middle" fill="#0f172a" xml:space="preserve">'
    )
    background = '<rect width="100%" height="100%" fill="#ffffff"/>'
    return "\n".join([head, _ARROWHEAD, background, *body, "</svg>\n"])


def _extent(panel: Panel, placement: Placement) -> tuple[Point, Point]:
    points = [point for box in panel.boxes for arrow in placement.arrows[box] for point in arrow]
    for box in panel.boxes:
        (x, y), (width, height) = placement.centres[box], box.size
        points += [(x - width / 2, y - height / 2), (x + width / 2, y + height / 2)]
    xs, ys = zip(*points)
    return (min(xs), min(ys)), (max(xs), max(ys))


def _legend() -> tuple[list[str], float]:
    parts, x = [], float(_MARGIN)
    for style, words in _LEGEND.items():
        parts.append(f'<rect x="{x:.1f}" y="16" width="22" height="14" {_paint(style, 1)}/>')
        parts.append(_text(x + 28, 27, words, 'text-anchor="start" fill="#475569"'))
        x += 46 + len(words) * CHARACTER_WIDTH
    return parts, x - 2 * _MARGIN


def _panel(panel: Panel, placement: Placement) -> Iterator[str]:
    for box in panel.boxes:
        for arrow in placement.arrows[box]:
            start, *rest = (f"{x:.1f},{y:.1f}" for x, y in arrow)
            path = f"M{start}C{' '.join(rest)}"
            yield f'<path d="{path}" fill="none" stroke="#64748b" marker-end="url(#head)"/>'
    for box in panel.boxes:
        yield from _box(box, *placement.centres[box])


def _box(box: Box, x: float, y: float) -> Iterator[str]:
    (width, height), lines = box.size, box.lines
    yield f'<g class="{box.style}"><title>{escape(box.tooltip)}</title>'
    yield (
        f'<rect x="{x - width / 2:.1f}" y="{y - height / 2:.1f}" width="{width:.1f}" '
        f'height="{height:.1f}" {_paint(box.style, box.group)}/>'
    )
    baseline = y - (len(lines) - 1) * LINE_HEIGHT / 2 + FONT_SIZE / 3
    kind, gap, shapes = map(escape, lines[0].partition("  "))
    title = f'<tspan font-weight="bold">{kind}</tspan>{gap}{shapes}'
    yield f'<text x="{x:.1f}" y="{baseline:.1f}">{title}</text>'
    for number, line in enumerate(lines[1:], 1):
        yield _text(x, baseline + number * LINE_HEIGHT, line, 'fill="#475569"')
    yield "</g>"


def _paint(style: str, group: int) -> str:
    fill, stroke = _GROUP_COLOURS[(group - 1) % len(_GROUP_COLOURS)]
    return _PAINT.get(style, f'fill="{fill}" stroke="{stroke}" rx="4"')


def _text(x: float, y: float, text: str, attributes: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(text)}</text>'
