"""The stand-in data that a snippet feeds, in every language."""

from __future__ import annotations

from nnconv.api.report import PortReport, Report

_FREE_SIZES = {"batch": 1, "height": 224, "width": 224}
_OTHER_FREE_SIZE = 32


def sizes(port: PortReport) -> list[int]:
    shape = port.shape or []
    words = port.layout or ["batch" if axis == 0 else "" for axis in port.axes or range(len(shape))]
    return [
        _FREE_SIZES.get(word, _OTHER_FREE_SIZE) if size is None else size
        for size, word in zip(shape, words)
    ]


def filling(port: PortReport, report: Report) -> int:
    """Zero is a valid id, and the first value of a state."""
    return int(port.dtype.startswith("float") and port.name not in report.states.values())


def remark(port: PortReport, comment: str, *first: str) -> str:
    free = [str(axis) for axis, size in enumerate(port.shape or ()) if size is None]
    parts = [*first, ", ".join(port.layout or ()), f"free axes: {', '.join(free)}" if free else ""]
    return f"  {comment} {'; '.join(filter(None, parts))}" if any(parts) else ""
