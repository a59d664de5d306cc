"""`nnconv opt`: runs passes, and prints the graph as text."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from difflib import unified_diff

from nnconv import formats
from nnconv.cli.options import (
    add_source_options,
    add_traceback_option,
    chosen_target,
    count,
    load_plugins,
    load_source,
)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nnconv opt", description="Run passes on a model or on IR text, and print the IR."
    )
    add = parser.add_argument
    add("source", metavar="FILE", help="IR text, or a model in any format")
    add("--passes", default="default", metavar="A,B", help="the optional passes, in order")
    add("--to", metavar="TARGET", help="what to optimise for; by default the text's, or ncnn")
    add("-o", "--output", metavar="OUT.nnir", help="write the text, and its weights beside it")
    add("--data", metavar="FILE.npz", help="samples for the passes of int8")
    add("--diff", action="store_true", help="print what each pass changes")
    add("--brief", action="store_true", help="print only the ops and their types")
    add("--ncnn-release", metavar="DATE|latest", help="the oldest ncnn that must run the result")
    add("--io-layout", choices=("native", "source"), help="the axis order of images in and out")
    add("--max-rewrites", type=count, metavar="N", help="stop optimising after N rewrites")
    add_source_options(parser)
    add_traceback_option(parser)
    return parser


def main(arguments: Sequence[str]) -> int:
    parser = _parser()
    args = parser.parse_args(arguments)
    load_plugins(args.plugin)

    from nnconv import api
    from nnconv.api.text import dump
    from nnconv.cli.summary import print_notes
    from nnconv.ir import Graph
    from nnconv.ir.text.dump import Dump

    target = args.to and chosen_target(parser, args.to).name
    graph = load_source(args, args.source)
    target = target or (graph.target or formats.DEFAULT_TARGET).name
    if graph.info.is_text and graph.target is None and not (args.io_layout or args.input_shape):
        # The passes get a hand-written graph as it stands, and not after `lift` and `layout`.
        graph.target, graph.is_lifted = formats.target(target), True

    before = Dump(graph, brief=True).text if args.diff and graph.is_lifted else None
    is_preparing = not graph.is_lifted

    def show_change(step: str, changed: Graph) -> None:
        nonlocal before, is_preparing
        after = Dump(changed, brief=True).text
        if is_preparing:
            is_preparing = step != "layout"
        elif before is not None:
            print(*_difference(step, before, after), sep="\n")
        before = after

    graph = api.optimize(
        graph,
        args.passes,
        target,
        data=args.data,
        io_layout=args.io_layout,
        ncnn_release=args.ncnn_release,
        max_rewrites=args.max_rewrites,
        observer=show_change if args.diff else None,
    )
    print_notes(graph.info.notes)
    if args.output is not None:
        print("wrote", " and ".join(map(str, dump(graph, args.output))))
    elif not args.diff:
        print(Dump(graph, brief=args.brief).text)
    return 0


def _difference(step: str, before: str, after: str) -> list[str]:
    texts = before.split("\n"), after.split("\n")
    lines = list(unified_diff(*texts, f"before {step}", f"after {step}", n=1, lineterm=""))
    return lines or [f"# {step} changed nothing"]
