"""The lines after a conversion: what was written, and how to feed it."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from nnconv.errors import printable

if TYPE_CHECKING:
    from nnconv.api.report import Report
    from nnconv.ir import Quantisation

_MAX_LAYERS = 8


def size_in_words(size: float) -> str:
    for unit in ("B", "kB", "MB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.2f} GB"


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
    if report.int8:
        yield from _int8_lines(report.int8, verbose)
    if share := report.float32_share:
        amount = f"{share:.0%}" if share >= 0.01 else "under 1%"
        yield f"on phones, {amount} of the multiply-adds leave float16 to stay right; see --protect"
    if verbose:
        yield "  " + ", ".join(f"{count} {kind}" for kind, count in report.layer_counts.items())
    yield from (f"  {line}" for line in report.port_lines(verbose))


def _int8_lines(int8: Quantisation, verbose: bool) -> Iterator[str]:
    yield f"int8: {int8.layers} layers, with {int8.weight_share:.0%} of the weights"
    agreement = f"  on {int8.held_back} samples held back: cosine {int8.cosine:.4f}"
    if int8.same_top is not None:
        agreement += f", same top class {int8.same_top:.1%} (expect {int8.expected_top:.1%})"
    yield agreement
    if int8.kept:
        shown = int8.kept if verbose else int8.kept[:_MAX_LAYERS]
        more = f" and {len(int8.kept) - len(shown)} more" if shown != int8.kept else ""
        yield f"  kept in float: {', '.join(map(repr, shown))}{more}"


def _with_size(path: str) -> str:
    try:
        return f"{path} ({size_in_words(Path(path).stat().st_size)})"
    except FileNotFoundError:  # another conversion is replacing it
        return path
