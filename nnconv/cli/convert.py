"""`nnconv SOURCE TARGET`, and keras2ncnn's form of it."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import nnconv
from nnconv.cli import COMMANDS
from nnconv.cli.options import (
    add_check_options,
    add_source_options,
    count,
    load_plugins,
    load_source,
)
from nnconv.errors import OptionError, did_you_mean

if TYPE_CHECKING:
    from nnconv.api import Report
    from nnconv.ir import Graph
    from nnconv.passes.pipeline import Observer


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nnconv",
        usage="nnconv [options] SOURCE TARGET\n       nnconv -i MODEL.h5 [-o DIR]"
        "\n       nnconv COMMAND ...",
        description="Convert a model. SOURCE's format is told by content, TARGET's by suffix.",
        epilog="commands:\n" + "\n".join(f"  {name:<10}{text}" for name, text in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("source", nargs="?", metavar="SOURCE", help="a Keras, ONNX, Espresso or Barracuda model")
    add("target", nargs="?", metavar="TARGET", help="OUT.param (with OUT.bin), OUT.onnx or OUT.nn")
    add("--version", action="version", version=f"nnconv {nnconv.__version__}")
    add("--passes", default="default", metavar="A,B", help="the optional passes, in order")
    add("--fp16", action="store_true", help="store weights in half precision")
    add("--keep-fp32", action="append", default=[], metavar="LAYER", help="exempt it, in ncnn")
    add("--io-layout", choices=("native", "source"), help="the axis order of images in and out")
    add("--blob-names", choices=("source", "keras2ncnn", "pnnx"), help="input and output names")
    add("--report", metavar="FILE.json", help="write how to feed the converted model")
    add("--verify", action="store_true", help="compare with the source first, in real runtimes")
    add("-v", "--verbose", action="store_true", help="with --verify, compare every layer")
    add("-q", "--quiet", action="store_true", help="print only notes and errors")

    add_source_options(parser)
    add_check_options(parser)

    add = parser.add_argument_group("keras2ncnn's form").add_argument
    add("-i", "--input_file", metavar="MODEL.h5", help="the source; implies its blob names")
    add("-o", "--output_dir", metavar="DIR", help="where to write; without it, only check")
    add("-d", "--debug", action="store_true", help="the same as --verify -v")

    add = parser.add_argument_group("pass debugging").add_argument
    add("--print-pipeline", action="store_true", help="list the steps that run")
    add("--print-ir-after", action="append", default=[], metavar="STEP", help="a step, or 'all'")
    add("--time-passes", action="store_true", help="print the time of each step")
    add("--max-rewrites", type=count, metavar="N", help="stop optimising after N rewrites")
    return parser


def main(arguments: Sequence[str]) -> int:
    parser = _parser()
    args = parser.parse_intermixed_args(arguments)
    if args.input_file and args.source:
        parser.error("give either SOURCE TARGET or -i MODEL.h5")
    if args.output_dir and not args.input_file:
        parser.error("-o goes with -i")
    if not (args.input_file or args.target or (args.print_pipeline and not args.source)):
        parser.error("give a SOURCE and a TARGET")
    args.verify, args.verbose = args.verify or args.debug, args.verbose or args.debug
    load_plugins(args.plugin)

    from nnconv import api, formats

    target_name = formats.target_name(Path(args.target)) if args.target else "ncnn"
    steps = api.pipeline_steps(target_name, args.passes)
    if args.print_pipeline:
        print(" -> ".join(steps))
    observer = _ir_printer(args.print_ir_after, steps)
    if args.source:
        _show(_convert(args, args.source, Path(args.target), observer), args)
    elif args.input_file:
        _convert_like_keras2ncnn(args, observer)
    return 0


def _convert(
    args: argparse.Namespace, source: str, target: Path, observer: Observer | None
) -> Report:
    graph = load_source(args, source)
    if args.verify:
        from nnconv.cli.verify import check_conversion

        check_conversion(graph, target, args)
    return nnconv.convert(
        graph,
        target,
        passes=args.passes,
        fp16=args.fp16,
        keep_fp32=args.keep_fp32,
        io_layout=args.io_layout,
        blob_names=args.blob_names or ("keras2ncnn" if args.input_file else "source"),
        report=args.report,
        max_rewrites=args.max_rewrites,
        observer=observer,
    )


def _convert_like_keras2ncnn(args: argparse.Namespace, observer: Observer | None) -> None:
    name = f"{Path(args.input_file).stem}.param"
    if args.output_dir:
        _show(_convert(args, args.input_file, Path(args.output_dir, name), observer), args)
        return
    import tempfile

    with tempfile.TemporaryDirectory() as scratch:
        report = _convert(args, args.input_file, Path(scratch, name), observer)
    _show(report._replace(files=[]), args)


def _ir_printer(wanted: Sequence[str], steps: Sequence[str]) -> Observer | None:
    from nnconv.passes import GROUPS

    known = [step.partition(":")[0] for step in steps[:-1]]
    names = set()
    for name in (name.strip() for item in wanted for name in item.split(",")):
        members = GROUPS[name].members if name in GROUPS else [name]
        ran = known if name == "all" else [step for step in known if step in members][-1:]
        if not ran:
            raise OptionError(f"no step {name!r} runs in this pipeline.{did_you_mean(name, known)}")
        names.update(ran)

    def show(step: str, graph: Graph) -> None:
        if step in names:
            print(f"# after {step}\n{graph}\n")

    return show if names else None


def _show(report: Report, args: argparse.Namespace) -> None:
    for note in report.notes:
        print(f"note: {note}", file=sys.stderr)
    if args.time_passes:
        for step, seconds in [*report.timings, ("total", sum(s for _, s in report.timings))]:
            print(f"{seconds * 1000:9.2f} ms  {step}")
    if args.quiet:
        return
    written = " and ".join(report.files) or "nothing, as no -o was given"
    print(f"wrote {written}: {report.source_layers} layers -> {report.target_layers}")
    for side, ports in (("input ", report.inputs), ("output", report.outputs)):
        for port in ports:
            shape = ", ".join("?" if size is None else str(size) for size in port.shape or ())
            print(f"  {side} {port.name!r}: {port.dtype}[{shape}]")
