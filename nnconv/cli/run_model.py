"""`nnconv run`"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

from nnconv.cli.arrays import save_arrays, show_array
from nnconv.cli.options import (
    add_check_options,
    add_source_options,
    add_traceback_option,
    load_plugins,
    load_source,
)
from nnconv.cli.summary import print_notes
from nnconv.data import Data
from nnconv.errors import OptionError, printable
from nnconv.formats import written_as
from nnconv.inspection.running import run_file, run_source


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="nnconv run", description="Run one model, and print or save its outputs."
    )
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("--save", type=Path, metavar="FILE.npz", help="save the outputs")
    add_source_options(parser)
    add_traceback_option(parser)
    add_check_options(parser)
    args = parser.parse_intermixed_args(arguments)
    if args.tolerance is not None:
        parser.error("--tolerance is for `nnconv verify`: nothing is compared here")
    load_plugins(args.plugin)
    given = None if args.data is None else Data(args.data)
    format = written_as(args.model)
    if format and format.runtime and format.runtime.contents:
        if args.inputs or args.outputs:
            raise OptionError(f"a {format.suffixes[0]} runs as it is; to cut it, convert it first")
        run = run_file(args.model, given, args.seed, dict(args.input_shape), args.timeout)
    else:
        source = load_source(args, args.model)
        run = run_source(source, given, args.seed, not args.no_framework, args.timeout)
    if args.save:
        save_arrays(run.outputs, args.save, run.files)
    print_notes(run.notes)
    print(f"run by: {run.runtime}")
    origin = f"seed {args.seed}" if given is None else args.data
    for name, array in run.inputs.items():
        print(printable(f"input {name}: {array.dtype}{list(array.shape)}, from {origin}"))
    for name, array in run.outputs.items():
        show_array(f"output {name}", array, ranked=True)
    if args.save:
        print(f"wrote {args.save}")
    return 0
