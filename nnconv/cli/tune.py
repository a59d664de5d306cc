"""`nnconv tune`"""

from __future__ import annotations

import argparse
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from nnconv.cli.progress import progress_line
from nnconv.cli.summary import size_in_words
from nnconv.cli.tables import table
from nnconv.cli.timing import count_cell, latency_cells, parse_timing, timing_options
from nnconv.errors import MismatchError, about, printable
from nnconv.passes.manager.registry import PASSES
from nnconv.tuning import Candidate, Comparison, Tuning, tune
from nnconv.tuning.chart import KINDS
from nnconv.tuning.results import Pair, by_step


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="nnconv tune", description="Benchmark orders of passes in the real runtime."
    )
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL")
    add("--passes", action="append", default=[], metavar="A,B", help="an order; repeat for more")
    add("--permute", metavar="A,B,C", help="every order of these passes")
    add("--budget", type=float, metavar="SECONDS", help="search for an order, about this long")
    add("--commute", action="store_true", help="list the pairs of passes whose order matters")
    add("--keep", metavar="DIR", help="save the candidates, for timing on a device")
    add("--chart", metavar="FILE.svg", help="draw the results")
    add("--chart-kind", choices=KINDS, default="latency", help="bars, or error against latency")
    add("-v", "--verbose", action="store_true", help="show passes' times, rewrites and tracebacks")
    return parse_timing(parser, arguments)


def main(arguments: Sequence[str]) -> int:
    args = _parse(arguments)
    own = ("permute", "budget", "commute", "keep", "chart", "chart_kind")
    options = {name: getattr(args, name) for name in own} | timing_options(args)
    with progress_line() as begin:
        source = args.models if args.models[1:] else args.models[0]
        result = tune(source, args.passes, progress=begin, **options)
    if args.verbose:
        _print_tracebacks([result] if isinstance(result, Tuning) else result.tunings)
    if args.json or args.csv:
        print(result.to_json() if args.json else result.to_csv())
    elif isinstance(result, Tuning):
        print(_text(result, args.verbose))
    else:
        for tuning in result.tunings:
            print(printable(tuning.model), _text(tuning, args.verbose), "", sep="\n")
        print(_means(result))
    if result.best is None:
        with about(", ".join(args.models)):
            raise MismatchError("none of these orders gives a right model")
    line = printable(f"--passes {shlex.quote(result.best)}")
    print(line, file=sys.stderr if args.json or args.csv else sys.stdout)
    return 0


def _print_tracebacks(tunings: Sequence[Tuning]) -> None:
    distinct = dict.fromkeys(own.traceback for tuning in tunings for own in tuning.candidates)
    print(*distinct, sep="", end="", file=sys.stderr)


def _error_cell(error: float | None) -> str:
    return "" if error is None else f"{error:.1e}"


def _text(tuning: Tuning, verbose: bool) -> str:
    numbers = {own.passes: str(number) for number, own in enumerate(tuning.candidates, 1)}
    measured = ["latency, ms", "quartiles", "verdict", "error"]
    rows = [["#", *measured, "layers", "size", "multiply-adds", "compile, ms", "passes"]]
    notes: list[str] = []
    for own in tuning.candidates:
        number = numbers[own.passes]
        compile_ms = f"{sum(seconds for _, seconds in own.timings) * 1e3:.1f}"
        work = count_cell(own.multiply_adds)
        built = [str(own.layers), size_in_words(own.size), work, compile_ms]
        verdict = f"same as {numbers[own.same_as]}" if own.same_as else own.verdict
        cells = [*latency_cells(own.latency), verdict, _error_cell(own.error)]
        rows.append([number, *cells, *(built if own.size else [""] * len(built)), own.passes])
        notes += [f"{number} {note}" for note in _notes(own, verbose)]
    title = f"In {tuning.runtime}, {tuning.rounds} rounds. Each timed model matches its source."
    lines = [title, table(rows, ">>><>>>>><"), *map(printable, notes)]
    if tuning.non_commuting is not None:
        lines.append(_pairs(tuning.non_commuting))
    return "\n".join(lines)


def _notes(own: Candidate, verbose: bool) -> Iterator[str]:
    if own.fault and not own.same_as:
        yield f"is {own.verdict}: {own.fault}"
    if own.files:
        yield f"is kept as {own.files[0]}"
    if verbose and own.timings:
        yield f"compiles in ms: {by_step((step, time * 1e3) for step, time in own.timings)}"
    counts = [(name, n) for name, n in own.rewrite_counts if _is_shown(name, n, verbose)]
    if counts and (verbose or own.latency):
        yield f"makes these rewrites: {by_step(counts)}"


def _is_shown(name: str, rewrites: int, verbose: bool) -> bool:
    return not PASSES[name].built_in or (verbose and rewrites > 0)


def _pairs(pairs: Sequence[Pair]) -> str:
    if not pairs:
        return "Every pair of these passes commutes on this model."
    rows = [["first", "second", "layers", "if swapped", "multiply-adds", "if swapped"]]
    for pair in pairs:
        figures = [*pair.layers, *pair.multiply_adds]
        rows.append([pair.first, pair.second, *map(count_cell, figures)])
    return f"These pairs of passes do not commute on this model:\n{table(rows, '<<>>>>')}"


def _means(comparison: Comparison) -> str:
    names = [Path(tuning.model).name for tuning in comparison.tunings]
    by_model = [{own.passes: own for own in tuning.candidates} for tuning in comparison.tunings]

    def cell(results: dict[str, Candidate], order: str) -> str:
        own, base = results[order], results[comparison.baseline or order]
        if own.latency and base.latency and comparison.baseline:
            return f"{own.latency.median / base.latency.median:.2f}"
        return own.verdict

    rows = [["geometric mean", "verdict", "error", *names, "passes"]]
    for mean in comparison.means:
        ratio = "" if mean.ratio is None else f"{mean.ratio:.2f}"
        each = [cell(results, mean.passes) for results in by_model]
        rows.append([ratio, mean.verdict, _error_cell(mean.error), *each, mean.passes])
    title = printable(f"Latency relative to {comparison.baseline or 'an order that is right'}:")
    return f"{title}\n{table(rows, '><>' + '>' * len(names) + '<')}"
