"""`nnconv SOURCE TARGET`, and keras2ncnn's form of it."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

import nnconv
from nnconv import formats
from nnconv.cli.convert_options import parse
from nnconv.cli.options import apply_weights_and_pixels, load_plugins, load_source
from nnconv.cli.progress import progress_line
from nnconv.cli.summary import print_notes, summary
from nnconv.errors import OptionError, did_you_mean

if TYPE_CHECKING:
    from nnconv.api import Report
    from nnconv.ir import Graph
    from nnconv.passes.manager.pipeline import Observer


def main(arguments: Sequence[str]) -> int:
    args = parse(arguments)
    prints_report, args.report = args.report == "-", None if args.report == "-" else args.report
    with redirect_stdout(sys.stderr if args.snippet or prints_report else sys.stdout):
        report = _run(args)
    if report and prints_report:
        print(report.to_json().rstrip())
    if report and args.snippet:
        print(*formats.target_format(report.target_format).snippets[args.snippet](report), sep="\n")
    return 0


def _run(args: argparse.Namespace) -> Report | None:
    load_plugins(args.plugin)

    target_name = (
        formats.target_name(Path(args.target)) if args.target else formats.DEFAULT_TARGET.name
    )
    steps = planned_steps(args, target_name)
    if args.print_pipeline:
        print(" -> ".join(steps))
    observers = list(filter(None, [_ir_printer(args.print_ir_after, steps)]))
    if not args.source:
        return None
    if args.snippet:
        from nnconv.formats.backend.snippets import check_inputs

        _check_snippet(args.snippet, target_name)
        observers.append(lambda step, graph: check_inputs(graph) if step == "toposort" else None)
    if args.plot is not None:
        from nnconv.drawing import check_plot

        check_plot(Path(args.plot))  # not only after a long --verify

    return convert_model(args.source, args.target, args, steps, observers)


def planned_steps(args: argparse.Namespace, target: str) -> list[str]:
    """Those of the conversion, once `args.passes` has the passes that other options ask for."""
    from nnconv import api

    apply_weights_and_pixels(args)
    if args.int8:
        args.passes = api.with_int8(target, args.passes, args.data)
    return api.pipeline_steps(target, args.passes)


def _check_snippet(language: str, target: str) -> None:
    if language not in formats.target_format(target).snippets:
        suffixes = [own.suffixes[0] for own in formats.targets() if language in own.snippets]
        able = formats.listed(suffixes, "and")
        raise OptionError(f"there is no snippet for {target}, only for {able} targets")


def convert_model(
    source: str,
    target: str | Path | None,
    args: argparse.Namespace,
    steps: Sequence[str],
    observers: Sequence[Observer] = (),
    note_prefix: str = "",
) -> Report:
    """Convert, and say what was written. Without a target, only check."""
    with ExitStack() as stack:
        if not (path := target):
            from tempfile import TemporaryDirectory

            path = Path(stack.enter_context(TemporaryDirectory()), "model.param")
        begin = stack.enter_context(progress_line(args.quiet))
        report = _convert(source, Path(path), args, steps, observers, begin)
    report = report if target else report._replace(files=[])
    print_notes(report.notes, note_prefix)
    _show(report, args)
    return report


def _convert(
    source: str,
    target: Path,
    args: argparse.Namespace,
    steps: Sequence[str],
    observers: Sequence[Observer],
    begin: Callable[[str], None],
) -> Report:
    names = [step.partition(":")[0] for step in steps[:-1]]
    names.append("write" if args.plot is None else "plot and write")
    position = 0

    def show(detail: str = "") -> None:
        begin(f"[{position + 1}/{len(names)}] {names[position]} {detail}".rstrip())

    def observe(step: str, graph: Graph) -> None:
        nonlocal position
        for observer in observers:
            observer(step, graph)
        if step in names[position:]:
            position = names.index(step, position) + 1
            show()

    show()
    graph = load_source(args, source)
    protect = args.protect
    if protect == "measured":
        from nnconv.cli.verify import measured_protection

        begin("measure")
        protect = measured_protection(graph, target, args)
    if args.verify:
        from nnconv.cli.verify import check_conversion

        begin("verify")
        check_conversion(graph, target, protect, args)
    return nnconv.convert(
        graph,
        target,
        passes=args.passes,
        fp16=args.fp16,
        keep_fp32=args.keep_fp32,
        protect=protect,
        io_layout=args.io_layout,
        ncnn_release=args.ncnn_release,
        blob_names=args.blob_names or "source",
        report=args.report,
        plot=args.plot,
        max_rewrites=args.max_rewrites,
        observer=observe,
        data=args.data if "calibrate" in names else None,
        progress=show,
    )


def _ir_printer(wanted: Sequence[str], steps: Sequence[str]) -> Observer | None:
    from nnconv.passes.manager.registry import GROUPS, group_members

    known = [step.partition(":")[0] for step in steps[:-1]]
    names = set()
    for name in (name.strip() for item in wanted for name in item.split(",")):
        members = group_members(name) if name in GROUPS else [name]
        ran = known if name == "all" else [step for step in known if step in members][-1:]
        if not ran:
            raise OptionError(f"no step {name!r} runs in this pipeline.{did_you_mean(name, known)}")
        names.update(ran)

    def show(step: str, graph: Graph) -> None:
        if step in names:
            print(f"# after {step}\n{graph}\n")

    return show if names else None


def _timing_lines(report: Report) -> Iterator[str]:
    steps, counts = [step for step, _ in report.timings], [count for _, count in report.rewrites]
    first_pass = steps.index("layout") + 1 if counts else 0
    rewrites = dict(enumerate(counts, first_pass)) | {len(steps): sum(counts)}
    width = max(map(len, steps))
    total = ("total", sum(seconds for _, seconds in report.timings))
    for index, (step, seconds) in enumerate([*report.timings, total]):
        made = f"{rewrites[index]:6} rewrites" if index in rewrites else ""
        yield f"{seconds * 1000:9.2f} ms  {step:<{width}}{made}".rstrip()


def _show(report: Report, args: argparse.Namespace) -> None:
    if args.time_passes:
        print(*_timing_lines(report), sep="\n")
    if not args.quiet:
        print(
            *summary(report, list(filter(None, [args.report, args.plot])), args.verbose), sep="\n"
        )
