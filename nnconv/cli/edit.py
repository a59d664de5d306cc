"""`nnconv edit`"""

from __future__ import annotations

import argparse
import json
import re
import sys
from collections.abc import Callable, Container, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nnconv import api, formats
from nnconv.cli.options import (
    add_source_options,
    add_traceback_option,
    input_shape,
    load_plugins,
    load_source,
)
from nnconv.cli.summary import print_notes, summary
from nnconv.edit.apply import apply_edits
from nnconv.edit.script import Step, read_script
from nnconv.edit.session import Session
from nnconv.ir import Graph


class _Assignment(NamedTuple):
    """An option such as OLD=NEW. Names may hold "=", so the model's own decide where it splits."""

    text: str
    make: Callable[[str, str], dict[str, Any]]

    def edit(self, names: Container[str]) -> dict[str, Any]:
        text = self.text
        edits = [self.make(text[:i], text[i + 1 :]) for i, c in enumerate(text) if i and c == "="]
        known = [e for e in edits if e.get("old", e.get("node", e.get("name"))) in names]
        return known[-1] if known else edits[0]


def _assignment(
    form: str, text: str, make: Callable[[str, str], dict[str, Any]]
) -> tuple[str, str, Callable[[str], Any]]:
    def parse(given: str) -> _Assignment:
        if not re.match(r".+\..+=" if make is _set else ".+=", given, re.DOTALL):
            raise argparse.ArgumentTypeError(f"{given!r} is not like {form}")
        return _Assignment(given, make)

    return form, text, parse


def _rename(old: str, new: str) -> dict[str, Any]:
    return {"op": "rename", "old": old, "new": new}


def _set(place: str, given: str) -> dict[str, Any]:
    """The value is JSON, numbers with commas between them, or else plain text."""
    node, _, name = place.rpartition(".")
    value: Any = given
    for text in (f"[{given}]", given):
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            continue
    return {"op": "set_attribute", "node": node, "name": name, "value": value if given else ""}


def _weight(name: str, file: str) -> dict[str, Any]:
    return {"op": "set_weight", "name": name, "file": file}


def _input_shape(text: str) -> dict[str, Any]:
    name, shape = input_shape(text)
    return {"op": "input_shape", "name": name, "shape": shape}


_EDITS: dict[str, tuple[str, str, Callable[[str], Any]]] = {
    "--rename": _assignment("OLD=NEW", "rename a tensor, input, output or layer", _rename),
    "--batch": (
        "SIZE",
        "a number, or a name for a free size",
        lambda n: {"op": "batch", "size": int(n) if n.removeprefix("-").isdecimal() else n},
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
    "--set": _assignment("NODE.ATTR=VALUE", "change an attribute", _set),
    "--weight": _assignment("NAME=FILE.npy", "replace a weight, in the source's layout", _weight),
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


def _steps(given: Sequence[Any], graph: Graph) -> list[Any]:
    """Cuts that follow one another are one cut, as in a conversion."""
    steps: list[Any] = []
    session = Session(graph, None)
    names = {*session.tensors(), *session.layers()}
    for edit in given:
        last = steps[-1] if steps and not isinstance(steps[-1], Step) else {}
        if isinstance(edit, Path):
            steps += read_script(edit)
        elif isinstance(edit, _Assignment):
            steps.append(edit.edit(names))
            names.add(steps[-1].get("new", ""))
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
    add("--protect", choices=("auto", "none"), default="auto", help="ncnn layers from float16")
    add("--io-layout", choices=("native", "source"), help="the axis order of images in and out")
    add("--report", metavar="FILE.json", help="write how to feed the result; - prints it")
    add("-q", "--quiet", action="store_true", help="print only notes and errors")
    add_source_options(parser, cuts=False)
    add_traceback_option(parser)
    args = parser.parse_intermixed_args(arguments)
    load_plugins(args.plugin)
    api.pipeline_steps(formats.target_name(Path(args.target)), args.passes)
    graph = load_source(args, args.source)
    edited = apply_edits(graph, _steps(args.edits, graph))
    options = {"passes": args.passes, "fp16": args.fp16, "io_layout": args.io_layout}
    report_file = None if args.report == "-" else args.report
    report = api.convert(edited, args.target, report=report_file, protect=args.protect, **options)
    print_notes(report.notes)
    if not args.quiet:
        lines = summary(report, [report_file] if report_file else [], False)
        print(*lines, sep="\n", file=sys.stderr if args.report == "-" else sys.stdout)
    if args.report == "-":
        print(report.to_json().rstrip())
    return 0
