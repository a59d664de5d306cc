"""What the commands that time models share."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any

from nnconv.cli.options import (
    add_check_options,
    add_source_options,
    chosen_target,
    count,
    load_plugins,
    reading_options,
)
from nnconv.tuning.latency import Latency


def parse_timing(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> argparse.Namespace:
    """With the shared options added to the command's own."""
    add = parser.add_argument
    add("--to", default="ncnn", metavar="TARGET", help="one with a runtime; by default ncnn")
    add("--fp16", action="store_true", help="store weights in half precision")
    add("--threads", type=count, default=1, metavar="N")
    add("--rounds", type=count, default=15, metavar="N", help="timed turns of each model")
    shape = parser.add_mutually_exclusive_group()
    shape.add_argument("--json", action="store_true", help="print JSON instead of a table")
    shape.add_argument("--csv", action="store_true", help="print CSV instead of a table")
    add_source_options(parser)
    add_check_options(parser)
    args = parser.parse_intermixed_args(arguments)
    load_plugins(args.plugin)
    args.target = chosen_target(parser, args.to).name
    return args


def timing_options(args: argparse.Namespace) -> dict[str, Any]:
    shared = ("target", "fp16", "rounds", "threads", "data", "seed", "tolerance", "timeout")
    return {name: getattr(args, name) for name in shared} | reading_options(args)


def latency_cells(latency: Latency | None) -> list[str]:
    """The median and the quartiles, in ms."""
    if latency is None:
        return ["", ""]
    middle, low, high = (f"{seconds * 1e3:.4g}" for seconds in latency)
    return [middle, f"{low}-{high}"]


def count_cell(number: int | None) -> str:
    return "?" if number is None else f"{number:,}"
