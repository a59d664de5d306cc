"""`nnconv verify`, and `--verify` on a conversion."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from nnconv import api, formats
from nnconv.api.conversion import check_computes_in_half
from nnconv.cli.options import (
    add_check_options,
    add_half_tolerance,
    add_pixel_options,
    add_source_options,
    apply_weights_and_pixels,
    load_plugins,
    load_source,
)
from nnconv.cli.summary import print_notes
from nnconv.errors import MismatchError, OptionError, RunError
from nnconv.formats.backend.staging import check_writable
from nnconv.formats.interface import Protection
from nnconv.ir import Graph
from nnconv.passes.manager.registry import parse_passes
from nnconv.verification import Culprit, Verification, find_culprit, measure_protection
from nnconv.verification.check import HALF_TOLERANCE, default_tolerance, verifier
from nnconv.verification.judge import OutputCheck

_TOP = 5
_ROWS_BEFORE, _ROWS_AFTER = 3, 5


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="nnconv verify", description="Run a model and its conversion, and compare."
    )
    parser.add_argument("source", metavar="SOURCE")
    parser.add_argument("converted", metavar="CONVERTED", help="a .param, .onnx or .nn file")
    add_source_options(parser)
    add_check_options(parser)
    add_half_tolerance(parser)
    add_pixel_options(parser)
    parser.set_defaults(weights=None, int8=False)
    parser.add_argument("--passes", metavar="A,B", help="those used, if one redefines an input")
    parser.add_argument("-q", "--quiet", action="store_true", help="print only notes and errors")
    parser.add_argument("-v", "--verbose", action="store_true", help="compare every layer")
    args = parser.parse_intermixed_args(arguments)
    load_plugins(args.plugin)
    apply_weights_and_pixels(args)
    source = load_source(args, args.source)
    with verifier(source, args.data, args.seed, not args.no_framework, args.timeout) as session:
        if args.passes:
            session.follow(args.passes, Path(args.converted))
        result = session.verify(
            Path(args.converted), args.tolerance, args.verbose, args.half_tolerance
        )
    show(result, args.quiet, args.verbose)
    if not result.matches:
        raise _mismatch(result, args.converted, "")
    return 0


def measured_protection(source: Graph, target: Path, args: argparse.Namespace) -> Protection:
    name = formats.target_name(target)
    check_computes_in_half(name, "--protect")
    if args.data is None:
        raise OptionError("--protect measured needs inputs to measure on; give them with --data")
    check_writable(target)
    return measure_protection(
        source,
        args.data,
        passes=args.passes,
        target=name,
        fp16=args.fp16,
        keep_fp32=args.keep_fp32,
        io_layout=args.io_layout,
        ncnn_release=args.ncnn_release,
        max_rewrites=args.max_rewrites,
        half_tolerance=HALF_TOLERANCE if args.half_tolerance is None else args.half_tolerance,
        framework=not args.no_framework,
        timeout=args.timeout,
    )


def check_conversion(
    source: Graph, target: Path, protect: str | Protection, args: argparse.Namespace
) -> None:
    """Convert into a scratch folder and compare, so that a wrong model never gets its name."""
    name = formats.target_name(target)
    goal = formats.target(name)
    passes = [str(chosen) for chosen in parse_passes(args.passes, goal.default_passes)]
    check_writable(target)
    with (
        TemporaryDirectory() as scratch,
        verifier(source, args.data, args.seed, not args.no_framework, args.timeout) as session,
    ):

        def convert(chosen: Sequence[str], rewrites: int | None) -> tuple[Graph, Path]:
            graph = api.optimize(
                source,
                chosen,
                name,
                data=session.given,
                io_layout=args.io_layout,
                ncnn_release=args.ncnn_release,
                max_rewrites=rewrites,
            )
            path = Path(scratch, f"model{target.suffix}")
            api.save(graph, path, fp16=args.fp16, keep_fp32=args.keep_fp32, protect=protect)
            session.input_changes = graph.info.input_changes
            return graph, path

        def blame(tolerance: float) -> str:
            culprit = find_culprit(
                passes, convert, lambda path: session.matches(path, tolerance), args.max_rewrites
            )
            return f"{_blame(culprit)} Nothing was written."

        path = convert(passes, args.max_rewrites)[1]
        try:
            result = session.verify(path, args.tolerance, args.verbose, args.half_tolerance)
        except RunError as error:
            if error.path == str(path):  # and not the source
                tolerance = args.tolerance or default_tolerance(args.fp16)
                error.args = (f"{error.args[0].rstrip('.')}.{blame(tolerance)}",)
                error.path = source.info.name
            raise
        show(result, args.quiet, args.verbose)
        if not result.matches:
            more = " Nothing was written." if result.on_phone else blame(result.tolerance)
            raise _mismatch(result, source.info.path, more)


def _blame(culprit: Culprit) -> str:
    if culprit.step is None:
        return " It is wrong with --passes none too, so no optional pass is the cause."
    rewrite = culprit.rewrite and f", at rewrite {culprit.number}: {culprit.rewrite}"
    return f" The cause is pass {culprit.step!r}{rewrite}."


def _mismatch(result: Verification, path: str, more: str) -> MismatchError:
    place = ""
    if result.on_phone:
        result, place = result.on_phone, "in the float16 that phones compute in, "
        more = f" --protect measured --data FILE keeps the layers that need it in float32.{more}"
    worst = max(result.outputs, key=lambda check: check.difference.error)
    how = (
        worst.difference.fault
        or f"an error of {worst.difference.error:.2g}, above {result.tolerance:g}: {worst.where}"
    )
    where = ""
    if first := result.first_divergence:
        others = [name for name in first.covers if name != first.layer]
        listed = ", ".join(map(repr, others[:6])) + (", ..." if len(others) > 6 else "")
        also = f", which is compared as one with {listed}" if others else ""
        where = f" The first layer that diverges is {first.layer!r} ({first.kind}){also}."
    error = MismatchError(f"{place}output {worst.name!r} has {how}.{where}{more}")
    error.path = path
    return error


def show(result: Verification, quiet: bool, verbose: bool) -> None:
    print_notes(result.notes)
    phone = result.on_phone
    if result.beyond_half and not result.matches:
        listed = ", ".join(f"{name!r} ({peak:.3g})" for name, peak in result.beyond_half[:8])
        print_notes([f"these layers leave the range of float16; see --keep-fp32: {listed}"])
    if quiet and result.matches:
        return
    if (compared := phone if phone and not phone.matches else result).layers:
        _show_layers(compared, verbose)
        for output in compared.outputs:
            _show_top_classes(output)
    verdict = "matches" if result.matches else "does NOT match"
    print(f"The converted model {verdict} its source (tolerance {result.tolerance:g}).")
    print(f"  run in:    {result.runtime}")
    print(f"  reference: {result.reference}")
    _show_errors(result, "  ")
    if phone:
        print(f"  on a simulated phone, in float16 (tolerance {phone.tolerance:g}):")
        _show_errors(phone, "    ")


def _show_errors(result: Verification, indent: str) -> None:
    for name, (error, _, cosine, fault), *_ in result.outputs:
        print(f"{indent}output {name!r}: " + (fault or f"error {error:.1e}, cosine {cosine:.6f}"))


def _show_layers(result: Verification, verbose: bool) -> None:
    """Without -v, the rows around the first divergence, or else the last ones."""
    layers, first = result.layers, result.first_divergence
    centre = next((i for i, check in enumerate(layers) if check is first), len(layers) - 1)
    start = 0 if verbose else max(centre - _ROWS_BEFORE, 0)
    shown = layers if verbose else layers[start : centre + 1 + _ROWS_AFTER]
    width = max(len("layer"), *(len(repr(check.layer)) for check in shown))
    print(f"{'layer':<{width}}  {'largest':>9}  {'relative':>9}  {'cosine':>9}")
    for check in shown:
        error, largest, cosine, fault = check.difference
        mark = "  <- first to diverge" if check is first else ""
        numbers = f"{largest:9.2e}  {error:9.2e}  {cosine:9.6f}"
        print(f"{check.layer!r:<{width}}  {numbers}{mark} {fault}".rstrip())
    if len(shown) < len(layers):
        print(f"(rows {start + 1} to {start + len(shown)} of {len(layers)}; -v shows all)")


def _show_top_classes(output: OutputCheck) -> None:
    if output.expected.squeeze().ndim != 1 or output.got.shape != output.expected.shape:
        return
    for side, scores in (("source", output.expected.ravel()), ("converted", output.got.ravel())):
        best = ", ".join(f"{i}: {scores[i]:.4g}" for i in np.argsort(scores)[::-1][:_TOP])
        print(f"top of {output.name!r}, {side + ':':<10} {best}")
