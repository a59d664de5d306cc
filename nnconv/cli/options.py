"""Options that several commands share."""

from __future__ import annotations

import argparse
from collections.abc import Iterable


def add_plugin_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--plugin",
        action="append",
        default=[],
        metavar="FILE_OR_MODULE",
        help="load custom passes and layer rules",
    )


def load_plugins(plugins: Iterable[str]) -> None:
    for plugin in plugins:
        from nnconv.api import load_plugin

        load_plugin(plugin)


def input_shape(text: str) -> tuple[str, list[int | None]]:
    """NAME=1,224,224,3, where a size that is not a number stays as it is."""
    name, _, sizes = text.rpartition("=")
    try:
        kept = ("?", "-1", "none", "n")
        return name, [None if s.strip().lower() in kept else int(s) for s in sizes.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not like NAME=1,224,224,3") from None


def count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)
