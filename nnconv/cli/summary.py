"""The lines after a conversion: what was written, and how to feed it."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from nnconv.errors import printable

if TYPE_CHECKING:
    from nnconv.api.report import PortReport, Report

_MAX_PORTS = 12


def size_in_words(size: float) -> str:
    for unit in ("B", "kB", "MB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.2f} GB"


def shape_in_words(shape: Sequence[int | None] | None) -> str:
    return "..." if shape is None else ", ".join("?" if n is None else str(n) for n in shape)


def print_notes(notes: Iterable[str], prefix: str = "") -> None:
    for note in notes:
        print(f"note: {printable(prefix + note)}", file=sys.stderr)


def summary(report: Report, other_files: Sequence[str], verbose: bool) -> Iterator[str]:
    files = [*map(_with_size, (*report.files, *other_files))]
    if not report.files:
        yield "the model converts, but is not written, as no -o was given"
    if files:
        yield "wrote " + " and ".join(filter(None, [", ".join(files[:-1]), files[-1]]))
    yield (
        f"{report.source_layers} {report.source_format} layers -> "
        f"{report.target_layers} {report.target_format} layers"
    )
    if share := report.float32_share:
        amount = f"{share:.0%}" if share >= 0.01 else "under 1%"
        yield f"on phones, {amount} of the multiply-adds leave float16 to stay right; see --protect"
    if verbose:
        yield "  " + ", ".join(f"{count} {kind}" for kind, count in report.layer_counts.items())
    sides = {"input": report.inputs, "output": report.outputs, "constant": report.constants}
    for side, ports in sides.items():
        listed = ports if verbose else ports[:_MAX_PORTS]
        for port in listed:
            yield f"  {side:<6} {_port_line(port, report, side == 'output', verbose)}"
        if len(listed) < len(ports):
            yield f"  and {len(ports) - len(listed)} more {side}s, which -v lists"
    if any(None in (port.shape or ()) for port in report.inputs):
        yield "  ? is a free size, which each run takes from its inputs"


def _with_size(path: str) -> str:
    try:
        return f"{path} ({size_in_words(Path(path).stat().st_size)})"
    except FileNotFoundError:  # another conversion is replacing it
        return path


def _port_line(port: PortReport, report: Report, is_output: bool, verbose: bool) -> str:
    line = f"{port.name!r}: {port.dtype}[{shape_in_words(port.shape)}]"
    if port.layout:
        line += f" as {', '.join(port.layout)}"
    elif port.axes and port.source_shape and 0 not in port.axes:
        line += " without the batch axis"
    if is_output and port.name in report.states:
        line += f"; state: feed it to {report.states[port.name]!r} on the next run"
    elif not is_output and port.name in report.states.values():
        line += "; state: zeros on the first run"
    if verbose:
        line += f"; in the source {port.source_name!r} [{shape_in_words(port.source_shape)}]"
    return line
