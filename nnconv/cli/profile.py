"""`nnconv profile`"""

from __future__ import annotations

import argparse
import sys
from collections import defaultdict
from collections.abc import Sequence

from nnconv.api.report import shape_in_words
from nnconv.cli.options import add_traceback_option, count
from nnconv.cli.progress import progress_line
from nnconv.cli.tables import table
from nnconv.cli.timing import count_cell, latency_cells, parse_timing, timing_options
from nnconv.errors import printable
from nnconv.tuning import Profile, profile

_KINDS_SHOWN = 6


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="nnconv profile", description="Time each layer of a conversion in the real runtime."
    )
    add = parser.add_argument
    add("model", metavar="MODEL")
    add("--passes", default="default", metavar="A,B", help="those of the conversion")
    add("--top", type=count, default=20, metavar="N", help="rows in the table; 0 for all")
    add_traceback_option(parser)
    args = parse_timing(parser, arguments)
    with progress_line() as begin:
        found = profile(args.model, args.passes, progress=begin, **timing_options(args))
    print(found.to_json() if args.json else found.to_csv() if args.csv else _table(found, args.top))
    for line in _summary(found):
        print(printable(line), file=sys.stderr if args.json or args.csv else sys.stdout)
    return 0


def _share(seconds: float, found: Profile) -> str:
    return f"{seconds / (found.layer_sum or 1):.1%}"


def _table(found: Profile, top: int) -> str:
    rows = [["ms", "share", "multiply-adds", "layer", "kind", "runs as"]]
    shown = found.layers[: top or None]
    for own in shown:
        seconds = own.latency.median
        work = "" if own.multiply_adds == 0 else count_cell(own.multiply_adds)
        fused = f", with {len(own.covers)} more" if own.covers else ""
        names = [own.name, own.kind + fused, ", ".join(own.runs_as)]
        rows.append([f"{seconds * 1e3:.3f}", _share(seconds, found), work, *names])
    if rest := found.layers[len(shown) :]:
        seconds = sum(own.latency.median for own in rest)
        others = f"({len(rest)} other layers)"
        rows.append([f"{seconds * 1e3:.3f}", _share(seconds, found), "", others, "", ""])
    return table(rows, ">>><<<")


def _summary(found: Profile) -> list[str]:
    kinds: dict[str, float] = defaultdict(float)
    for own in found.layers:
        kinds[own.runs_as[0]] += own.latency.median
    slowest = sorted(kinds, key=kinds.__getitem__, reverse=True)[:_KINDS_SHOWN]
    shares = [f"{kind} {_share(kinds[kind], found)}" for kind in slowest]
    inputs = [f"{name} [{shape_in_words(shape)}]" for name, shape in found.input_shapes.items()]
    middle, quartiles = latency_cells(found.whole)
    return [
        f"By what they run as: {', '.join(shares)}",
        f"In {found.runtime}, {found.rounds} rounds, on {', '.join(inputs)}.",
        f"The whole model, timed by itself, takes {middle} ms (quartiles {quartiles}), "
        f"with {found.processor_time * 1e3:.4g} ms of processor time.",
        f"The layers add up to {found.layer_sum * 1e3:.4g} ms, "
        f"which is {found.layer_sum / found.whole.median:.0%} of that.",
        *(f"note: {note}" for note in found.notes),
    ]
