"""The options of a conversion."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

import nnconv
from nnconv.cli import COMMANDS
from nnconv.cli.options import (
    add_check_options,
    add_half_tolerance,
    add_pixel_options,
    add_source_options,
    count,
)


def add_conversion_options(parser: argparse.ArgumentParser) -> None:
    """Those that suit one model and many alike."""
    add = parser.add_argument
    add("--passes", default="default", metavar="A,B", help="the optional passes, in order")
    add("--fp16", action="store_true", help="store weights in half precision")
    add("--int8", action="store_true", help="compute in int8, calibrated and checked on --data")
    add("--weights", choices=("int8", "int4"), help="store weights as integers; needs no data")
    add(
        "--protect",
        choices=("auto", "measured", "none"),
        default="auto",
        help="how to find the ncnn layers that phones must not compute in float16",
    )
    add(
        "--keep-fp32",
        action="append",
        default=[],
        metavar="A,B",
        help="more such layers, by name or pattern",
    )
    add("--ncnn-release", metavar="DATE|latest", help="the oldest ncnn that must run the result")
    add("--io-layout", choices=("native", "source"), help="the axis order of images in and out")
    add("--blob-names", choices=("source", "keras2ncnn", "pnnx"), help="input and output names")
    add("--verify", action="store_true", help="compare with the source first, in real runtimes")
    add("-v", "--verbose", action="store_true", help="say more; with --verify, on every layer")
    add("-q", "--quiet", action="store_true", help="print only notes and errors")
    add_pixel_options(parser)
    add_source_options(parser)
    add_check_options(parser)
    add_half_tolerance(parser)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nnconv",
        usage="nnconv [options] SOURCE TARGET\n       nnconv -i MODEL.h5 [-o DIR] [-p] [-d]"
        "\n       nnconv COMMAND ...",
        description="Convert a model. SOURCE's format is told by content, TARGET's by suffix.",
        epilog="commands:\n" + "\n".join(f"  {name:<10}{text}" for name, text in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("source", nargs="?", metavar="SOURCE", help="a .pt2, ONNX, Keras or other model")
    add("target", nargs="?", metavar="TARGET", help="OUT.param (with OUT.bin), OUT.onnx or OUT.nn")
    add("--version", action="version", version=f"nnconv {nnconv.__version__}")
    add("--report", metavar="FILE.json", help="write how to feed the result; - prints it")
    add("--plot", metavar="FILE.svg", help="draw both graphs, and what was fused")
    add("--snippet", choices=("cpp", "python"), help="print code that runs the converted model")
    add_conversion_options(parser)

    add = parser.add_argument_group("keras2ncnn's form").add_argument
    add("-i", "--input_file", metavar="MODEL.h5", help="the source; implies its blob names")
    add("-o", "--output_dir", metavar="DIR", help="where to write; without it, only check")
    add("-p", "--plot_graph", action="store_true", help="--plot, beside the output")
    add("-d", "--debug", action="store_true", help="the same as --verify -v")

    add = parser.add_argument_group("pass debugging").add_argument
    add("--print-pipeline", action="store_true", help="list the steps that run")
    add("--print-ir-after", action="append", default=[], metavar="STEP", help="a step, or 'all'")
    add("--time-passes", action="store_true", help="print each step's time and rewrites")
    add("--max-rewrites", type=count, metavar="N", help="stop optimising after N rewrites")
    return parser


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _parser()
    args, extra = parser.parse_known_intermixed_args(arguments)
    if args.source in COMMANDS and not Path(args.source).exists():
        parser.error(f"the command comes first: nnconv {args.source} [options] ...")
    if extra:
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    if args.input_file and args.source:
        parser.error("give either SOURCE TARGET or -i MODEL.h5")
    if args.output_dir and not args.input_file:
        parser.error("-o goes with -i")
    if not (args.input_file or args.target or (args.print_pipeline and not args.source)):
        parser.error("give a SOURCE and a TARGET")
    args.verify, args.verbose = args.verify or args.debug, args.verbose or args.debug
    if args.input_file and args.output_dir:
        args.target = Path(args.output_dir, f"{Path(args.input_file).stem}.param")
    if args.input_file:
        args.source, args.blob_names = args.input_file, args.blob_names or "keras2ncnn"
    if args.snippet and not args.target:
        parser.error("--snippet needs a model to call: give a TARGET or -o")
    if args.snippet and args.report == "-":
        parser.error("--snippet and --report - would both print; give the report a file")
    if args.plot_graph and args.plot is None and (args.target or args.input_file):
        model = Path(args.target or Path(args.input_file).name)
        args.plot = str(model.parent / f"{model.stem}.svg")
    return args
