"""`nnconv edit`"""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from nnconv import api, formats
from nnconv.cli.options import add_source_options, input_shape, load_plugins, load_source
from nnconv.cli.summary import summary
from nnconv.edit.apply import apply_edits
from nnconv.edit.script import Step, read_script


def _pair(text: str, form: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not like {form}")
    return name, value


def _rename(text: str) -> dict[str, Any]:
    old, new = _pair(text, "OLD=NEW")
    return {"op": "rename", "old": old, "new": new}


def _set(text: str) -> dict[str, Any]:
    """The value is JSON, numbers with commas between them, or else plain text."""
    place, given = _pair(text, "NODE.ATTR=VALUE")
    node, _, name = place.rpartition(".")
    value: Any = given
    for spelling in (f"[{given}]", given):
        try:
            value = json.loads(spelling)
        except ValueError:
            continue
    return {"op": "set_attribute", "node": node, "name": name, "value": value if given else ""}


def _weight(text: str) -> dict[str, Any]:
    name, file = _pair(text, "NAME=FILE.npy")
    return {"op": "set_weight", "name": name, "file": file}


def _input_shape(text: str) -> dict[str, Any]:
    name, shape = input_shape(text)
    return {"op": "input_shape", "name": name, "shape": shape}


_EDITS: dict[str, tuple[str, str, Callable[[str], Any]]] = {
    "--rename": ("OLD=NEW", "rename a tensor, input, output or layer", _rename),
    "--batch": (
        "SIZE",
        "a number, or a name for a free size",
        lambda n: {"op": "batch", "size": int(n) if n.lstrip("-").isdecimal() else n},
    ),
    "--delete": (
        "NODE",
        "delete a layer and bridge the gap",
        lambda n: {"op": "delete", "node": n},
    ),
    "--delete-from": (
        "NODE",
        "delete a layer and all that depends on it",
        lambda n: {"op": "delete", "node": n, "mode": "dependents"},
    ),
    "--set": ("NODE.ATTR=VALUE", "change an attribute", _set),
    "--weight": ("NAME=FILE.npy", "replace a weight, in the source's layout", _weight),
    "--add-output": (
        "NAME",
        "make a tensor an output too",
        lambda n: {"op": "add_output", "name": n},
    ),
    "--remove-output": ("NAME", "drop an output", lambda n: {"op": "remove_output", "name": n}),
    "--inputs": (
        "A,B",
        "cut the model: its new inputs",
        lambda n: {"op": "extract", "inputs": [n]},
    ),
    "--outputs": (
        "A,B",
        "cut the model: its new outputs",
        lambda n: {"op": "extract", "outputs": [n]},
    ),
    "--input-shape": ("NAME=1,224,224,3", "change an input's shape", _input_shape),
    "--script": ("FILE.json", "the edits of a script", Path),
}


def _steps(given: Sequence[Any]) -> list[Any]:
    """Cuts that follow one another are one cut, as in a conversion."""
    steps: list[Any] = []
    for edit in given:
        last = steps[-1] if steps and not isinstance(steps[-1], Step) else {}
        if isinstance(edit, Path):
            steps += read_script(edit)
        elif edit["op"] == "extract" == last.get("op"):
            last |= {
                side: last.get(side, []) + edit.get(side, []) for side in ("inputs", "outputs")
            }
        else:
            steps.append(edit)
    return steps


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="nnconv edit", description="Edit a model, and write it in any format."
    )
    parser.add_argument("source", metavar="SOURCE")
    parser.add_argument("target", metavar="TARGET")
    add = parser.add_argument_group("edits, made in the order given").add_argument
    for flag, (form, text, parse) in _EDITS.items():
        add(flag, dest="edits", action="append", default=[], type=parse, metavar=form, help=text)
    add = parser.add_argument
    add("--passes", default="none", metavar="A,B", help="optional passes to run afterwards")
    add("--fp16", action="store_true", help="store weights in half precision")
    add("--io-layout", choices=("native", "source"), help="the axis order of images in and out")
    add("--report", metavar="FILE.json", help="write how to feed the result")
    add("-q", "--quiet", action="store_true", help="print only notes and errors")
    add_source_options(parser, cuts=False)
    args = parser.parse_intermixed_args(arguments)
    load_plugins(args.plugin)
    api.pipeline_steps(formats.target_name(Path(args.target)), args.passes)
    edited = apply_edits(load_source(args, args.source), _steps(args.edits))
    options = {"passes": args.passes, "fp16": args.fp16, "io_layout": args.io_layout}
    report = api.convert(edited, args.target, report=args.report, **options)
    for note in report.notes:
        print(f"note: {note}", file=sys.stderr)
    if not args.quiet:
        print(*summary(report, [args.report] if args.report else [], False), sep="\n")
    return 0
