"""`nnconv batch`"""

from __future__ import annotations

import argparse
import gc
import os
import sys
from collections.abc import Hashable, Sequence
from contextlib import suppress
from pathlib import Path

from nnconv.cli.convert import convert_model, planned_steps
from nnconv.cli.convert_options import add_conversion_options
from nnconv.cli.options import chosen_target, load_plugins, load_source
from nnconv.cli.process import print_failure
from nnconv.errors import OutputError


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="nnconv batch",
        description="Convert many models. A failure does not stop the rest.",
        allow_abbrev=False,  # or `--report FILE` would take the file for a model
    )
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help="each is written as DIR/STEM.SUFFIX")
    add("--to", default="ncnn", metavar="TARGET", help="its name or suffix; by default ncnn")
    add("-o", "--output-dir", required=True, type=Path, metavar="DIR", help="made if missing")
    add("--reports", action="store_true", help="also write DIR/STEM.report.json")
    add_conversion_options(parser)
    parser.set_defaults(plot=None, time_passes=False, max_rewrites=None)
    args = parser.parse_intermixed_args(arguments)
    load_plugins(args.plugin)
    args.to = chosen_target(parser, args.to)
    return args


def _identity(path: str | Path) -> Hashable:
    """Equal for all names of a file, whatever links it has and whether or not case counts."""
    try:
        status = Path(path).stat()
    except OSError:
        return str(path)
    return status.st_dev, status.st_ino


def _stem(source: str) -> str:
    return Path(os.path.abspath(source)).stem  # noqa: PTH100 - a link keeps its own name


def _source_files(args: argparse.Namespace) -> dict[Hashable, str]:
    """What each file is that no output may replace."""
    files = {_identity(source): f"the source {source!r}" for source in args.models}
    # Only reading a source shows its other files, which a lone companion may be one of.
    present = {path.name for path in args.output_dir.glob("*")}
    stems, suffix, companion = (
        map(_stem, args.models),
        args.to.suffixes[0],
        args.to.companion_suffix,
    )
    if companion and any(
        stem + companion in present and stem + suffix not in present for stem in stems
    ):
        for source in args.models:
            with suppress(Exception):  # reported in its turn
                companions = load_source(args, source).info.companions
                owner = f"a file of the source {source!r}"
                files = dict.fromkeys(map(_identity, companions), owner) | files
            _free_graphs()
    return files


def _free_graphs() -> None:
    """They are cyclic and hold their files open. What survives need not be scanned again."""
    if not gc.isenabled():
        gc.collect()
        gc.freeze()


def main(arguments: Sequence[str]) -> int:
    args = _parse(arguments)

    suffix, companion = args.to.suffixes[0], args.to.companion_suffix
    steps = planned_steps(args, args.to.name)
    try:
        args.output_dir.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OutputError(f"cannot make {str(args.output_dir)!r}: {error.strerror}") from error

    sources = {(_identity(source), _stem(source)): source for source in args.models}
    taken, failed = _source_files(args), []
    for (_, stem), source in sources.items():
        target = args.output_dir / f"{stem}{suffix}"
        args.report = str(args.output_dir / f"{stem}.report.json") if args.reports else None
        try:
            for file in [target, target.with_suffix(companion)] if companion else [target]:
                if owner := taken.get(_identity(file)):
                    raise OutputError(f"writing {str(file)!r} would replace {owner}")
            convert_model(source, target, args, steps, note_prefix=f"{source}: ")
            taken[_identity(target)] = f"the conversion of {source!r}"
        except BrokenPipeError:
            raise
        except Exception as error:
            print_failure(error, source, args.verbose)
            failed.append(source)
        sys.stdout.flush()
        _free_graphs()

    if failed:
        listed = ", ".join(map(repr, failed))
        print(f"nnconv: {len(failed)} of {len(sources)} failed: {listed}", file=sys.stderr)
    return 1 if failed else 0
