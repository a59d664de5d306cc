"""`nnconv tune`"""

from __future__ import annotations

import argparse
import csv
import io
import json
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nnconv.cli.options import (
    add_check_options,
    add_source_options,
    chosen_target,
    count,
    load_plugins,
    load_source,
)
from nnconv.cli.progress import progress_line
from nnconv.cli.summary import size_in_words
from nnconv.cli.tables import table
from nnconv.errors import MismatchError, OptionError, about, printable
from nnconv.formats.backend.staging import StagedFiles, check_writable
from nnconv.tuning import Candidate, Tuning, tune
from nnconv.tuning.chart import chart

_JSON_VERSION = 1


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="nnconv tune", description="Benchmark orders of passes in the real runtime."
    )
    add = parser.add_argument
    add("model", metavar="MODEL")
    add("--passes", action="append", default=[], metavar="A,B", help="an order; repeat for more")
    add("--permute", metavar="A,B,C", help="every order of these passes")
    add("--budget", type=float, metavar="SECONDS", help="search for an order, about this long")
    add("--to", default="ncnn", metavar="TARGET", help="one with a runtime; by default ncnn")
    add("--fp16", action="store_true", help="store weights in half precision")
    add("--threads", type=count, default=1, metavar="N")
    add("--rounds", type=count, default=15, metavar="N", help="timed turns of each model")
    add("--keep", metavar="DIR", help="save the candidates, for timing on a device")
    add("--chart", metavar="FILE.svg", help="draw the latencies")
    add("-v", "--verbose", action="store_true", help="show the compile time of each pass")
    shape = parser.add_mutually_exclusive_group()
    shape.add_argument("--json", action="store_true", help="print JSON instead of a table")
    shape.add_argument("--csv", action="store_true", help="print CSV instead of a table")
    add_source_options(parser)
    add_check_options(parser)
    args = parser.parse_intermixed_args(arguments)
    load_plugins(args.plugin)
    args.to = chosen_target(parser, args.to).name
    return args


def main(arguments: Sequence[str]) -> int:
    args = _parse(arguments)
    if args.chart is not None:
        if Path(args.chart).suffix.lower() != ".svg":
            raise OptionError(f"a chart is an .svg file, which {args.chart!r} is not")
        check_writable(Path(args.chart))
    source = load_source(args, args.model)
    with progress_line() as begin:
        tuning = tune(
            source,
            args.passes,
            permute=args.permute,
            budget=args.budget,
            target=args.to,
            fp16=args.fp16,
            rounds=args.rounds,
            threads=args.threads,
            keep=args.keep,
            data=args.data,
            seed=args.seed,
            tolerance=args.tolerance,
            timeout=args.timeout,
            progress=begin,
        )
    print(_json(tuning) if args.json else _csv(tuning) if args.csv else _text(tuning, args.verbose))
    if args.chart is not None:
        with StagedFiles(source.info.files) as files:
            files.stage(Path(args.chart)).write_text(chart(tuning), encoding="utf-8")
    if tuning.best is None:
        with about(args.model):
            raise MismatchError("none of these orders gives a right model")
    line = printable(f"--passes {shlex.quote(tuning.best)}")
    print(line, file=sys.stderr if args.json or args.csv else sys.stdout)
    return 0


def _record(own: Candidate) -> dict[str, Any]:
    middle, low, high = [seconds * 1e3 for seconds in own.latency] if own.latency else [None] * 3
    return {
        "passes": own.passes,
        "verdict": own.verdict,
        "matches": own.matches,
        "latency_ms": middle,
        "low_ms": low,
        "high_ms": high,
        "layers": own.layers,
        "bytes": own.size,
        "compile_ms": sum(seconds for _, seconds in own.timings) * 1e3,
        "steps_ms": [[step, seconds * 1e3] for step, seconds in own.timings],
        "same_as": own.same_as,
        "fault": own.fault,
        "files": list(own.files),
    }


def _json(tuning: Tuning) -> str:
    whole = tuning._replace(candidates=[])._asdict()
    whole["candidates"] = [_record(own) for own in tuning.candidates]
    return json.dumps({"version": _JSON_VERSION} | whole, indent=2)


def _csv(tuning: Tuning) -> str:
    records = [
        _record(own) | {"steps_ms": _steps(own), "files": ";".join(own.files)}
        for own in tuning.candidates
    ]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(records[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue().rstrip("\n")


def _steps(own: Candidate) -> str:
    return "; ".join(f"{step} {seconds * 1e3:.2f}" for step, seconds in own.timings)


def _text(tuning: Tuning, verbose: bool) -> str:
    numbers = {own.passes: str(number) for number, own in enumerate(tuning.candidates, 1)}
    rows = [["#", "latency, ms", "quartiles", "verdict", "layers", "size", "compile, ms", "passes"]]
    notes = []
    for own in tuning.candidates:
        number, record = numbers[own.passes], _record(own)
        timed = (
            "{latency_ms:.4g} {low_ms:.4g}-{high_ms:.4g}".format_map(record) if own.latency else " "
        )
        built = [str(own.layers), size_in_words(own.size), f"{record['compile_ms']:.1f}"]
        verdict = f"same as {numbers[own.same_as]}" if own.same_as else own.verdict
        rows.append(
            [number, *timed.split(" "), verdict, *(built if own.size else [""] * 3), own.passes]
        )
        if own.fault and not own.same_as:
            notes.append(f"{number} is {own.verdict}: {own.fault}")
        if own.files:
            notes.append(f"{number} is kept as {own.files[0]}")
        if verbose and own.timings:
            notes.append(f"{number} compiles in ms: {_steps(own)}")
    title = f"In {tuning.runtime}, {tuning.rounds} rounds. Each timed model matches its source."
    return "\n".join([title, table(rows, ">>><>>><"), *map(printable, notes)])
