"""read -> lift, layout -> the user's passes -> legalize -> lower -> split -> toposort -> write"""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any, cast

from nnconv import formats
from nnconv.api.decoders import find_caches, find_decoder
from nnconv.api.detectors import find_detector
from nnconv.api.ports import InputShapes, fix_input_shapes, name_ports, with_batch_axes
from nnconv.api.releases import at_release
from nnconv.api.report import Report, report_of
from nnconv.api.shorthands import (
    BOTH_KINDS,
    Numbers,
    pixels_of,
    prepared_data,
    with_int8,
    with_shorthands,
)
from nnconv.api.sources import FilePath, Source, Spool
from nnconv.edit.cut import cut
from nnconv.errors import ModelError, NnconvError, OptionError, UnsupportedError, about
from nnconv.formats.backend.staging import StagedFiles
from nnconv.formats.detect import detect_format
from nnconv.formats.interface import Protection, ReadOptions, WriteOptions
from nnconv.ir import Graph, ModelInfo, Port, Target
from nnconv.ir.graph import require_graph
from nnconv.passes.general.io_layout import name_image_axes, use_native_layout
from nnconv.passes.general.layout import layout
from nnconv.passes.general.legalize import legalize
from nnconv.passes.general.ordering import split, toposort
from nnconv.passes.manager.pipeline import Observer, run_passes, run_step, unsplit
from nnconv.passes.manager.registry import Passes, parse_passes
from nnconv.rewrite import unlifted
from nnconv.rewrite.refusals import raise_refusals
from nnconv.sizes import is_fixed
from nnconv.stamps import unchanging

if TYPE_CHECKING:
    from nnconv.data import Data, DataSource

_TRIAL_SIZES = (32, 256)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Scanning a growing graph for garbage again and again would add a third to the time."""
    if was_enabled := gc.isenabled():  # else another thread may be about to end its own pause
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def convert(
    source: Source | Graph,
    target: FilePath,
    *,
    passes: Passes = "default",
    fp16: bool = False,
    keep_fp32: str | Iterable[str] = (),
    protect: str | Protection = "auto",
    weights: str | None = None,
    mean: Numbers = None,
    std: Numbers = None,
    bgr: bool = False,
    int8: bool = False,
    data: DataSource | Data | None = None,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    input_shapes: InputShapes | None = None,
    architecture: FilePath | None = None,
    keras_backend: str | None = None,
    preprocessing: bool = True,
    io_layout: str | None = None,
    ncnn_release: int | str | None = None,
    blob_names: str = "source",
    report: FilePath | None = None,
    plot: FilePath | None = None,
    max_rewrites: int | None = None,
    observer: Observer | None = None,
    progress: Callable[[str], None] | None = None,
) -> Report:
    """Convert a model. The source's format is told by content, the target's by suffix."""
    target_name = formats.target_name(Path(target))
    if int8 and weights:
        raise OptionError(BOTH_KINDS)
    if (pixels := pixels_of(mean, std, bgr)) and data is not None:
        data = prepared_data(data, pixels)
    passes = with_shorthands(passes, pixels, weights)
    passes = with_int8(target_name, passes, data) if int8 else passes
    pipeline_steps(target_name, passes)  # an unknown pass should not wait for the model
    options = _write_options(target_name, fp16, keep_fp32, protect)
    at_release(formats.target(target_name), ncnn_release)
    if plot is not None:
        from nnconv import drawing

        drawing.check_plot(Path(plot))
    is_told_how = inputs or outputs or input_shapes or architecture or keras_backend
    if isinstance(source, Graph) and (is_told_how or not preprocessing):
        raise OptionError("this graph is read already: give the options for reading to `load`")
    with opened(
        source,
        inputs=inputs,
        outputs=outputs,
        input_shapes=input_shapes,
        architecture=architecture,
        keras_backend=keras_backend,
        preprocessing=preprocessing,
    ) as graph:
        if observer:
            observer("read", graph)
        extras = {} if plot is None else {Path(plot): partial(drawing.draw, graph)}
        graph = optimize(
            graph,
            passes,
            target_name,
            data=data,
            io_layout=io_layout,
            ncnn_release=ncnn_release,
            max_rewrites=max_rewrites,
            observer=observer,
            progress=progress,
        )
        return _finish(graph, Path(target), options, blob_names, report, observer, extras)


@contextmanager
def opened(source: Source | Graph, **options: Any) -> Iterator[Graph]:
    """The graph of any source, for a call that keeps none. A temporary file ends with the block."""
    graph = source if isinstance(source, Graph) else load(source, **options)
    try:
        yield graph
    finally:
        if graph is not source and graph.info.spool:
            graph.info.spool.remove()


@_collector_paused()
def load(
    source: Source,
    *,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    input_shapes: InputShapes | None = None,
    architecture: FilePath | None = None,
    keras_backend: str | None = None,
    preprocessing: bool = True,
    without_data: bool = False,
) -> Graph:
    """A graph of the source's own layers. Weights stay in the file until they are written.

    With `without_data`, an ONNX model opens even if its external data is missing.
    """
    start = perf_counter()
    options = ReadOptions(
        None if architecture is None else Path(architecture),
        keras_backend,
        preprocessing,
        without_data,
    )
    spool = None if isinstance(source, str | PathLike) else Spool(source)
    path = spool.path if spool else Path(cast(FilePath, source))
    with ExitStack() as on_failure, about(spool.name if spool else str(path)):
        if spool:
            on_failure.callback(spool.remove)
        formats.read_ahead(path)
        try:
            with unchanging(path):
                format = detect_format(path)
                assert format.read is not None
                graph = format.read(path, options)
        except OSError as error:
            raise ModelError(f"cannot read it: {error.strerror or error}") from error
        info = graph.info
        info.path, info.spool = info.path or str(path), spool
        if not info.is_text:
            info.source_format = format.name
        elif graph.target and (inputs or outputs or input_shapes):
            raise OptionError(
                f"it was optimised for {graph.target.name}, so cut or resize its source instead"
            )
        info.source_layers = info.source_layers or len({n.origins for n in graph if n.origins})
        cut(graph, *([names] if isinstance(names, str) else names for names in (inputs, outputs)))
        graph.info.input_shapes = with_batch_axes(graph, input_shapes or {})
        fix_input_shapes(graph, graph.info.input_shapes)
        on_failure.pop_all()
    graph.info.timings.append(("read", perf_counter() - start))
    return graph


@_collector_paused()
def optimize(
    graph: Graph,
    passes: Passes = "default",
    target: str = "ncnn",
    *,
    data: DataSource | Data | None = None,
    io_layout: str | None = None,
    ncnn_release: int | str | None = None,
    max_rewrites: int | None = None,
    observer: Observer | None = None,
    progress: Callable[[str], None] | None = None,
) -> Graph:
    """A new graph of core ops for a target, after the given passes. `graph` stays as it was."""
    require_graph(graph, "optimize")
    goal = at_release(formats.target(target), ncnn_release)
    chosen = parse_passes(passes, goal.default_passes)
    goal = goal._replace(packs_weights=any(own.name == "weights" for own in chosen))
    with about(graph.info.name):
        if graph.target is not None and graph.target.name != target:
            raise OptionError(f"the graph was optimised for {graph.target.name}, not {target}")
        if not graph.is_lifted:
            is_own = goal.keeps_nodes_of(graph.info.source_format)
            io_layout = io_layout or ("source" if is_own else goal.default_io_layout)
            if is_own and goal.writes_unlifted and io_layout == "source" and not chosen:
                # Lifting is what finds malformed nodes, which must not be copied.
                lifted = formats.source_format(graph).lift(graph, goal)
                raise_refusals(lifted)
                graph = unlifted(graph, goal)
                _recognise(lifted, graph.info)
                return graph
            graph = _lifted(graph, goal, io_layout, observer)
        elif io_layout:
            raise OptionError("io_layout can be chosen only when a graph is first optimised")
        else:
            graph = graph.copy()
            if ncnn_release is not None:
                graph.target = goal
        if graph.info.caches is None:
            _recognise(graph, graph.info)
        if graph.info.needs_layout:
            run_step("layout", _first_layout, graph, observer)
        with _calibration(graph, data, progress):
            run_passes(graph, chosen, max_rewrites, observer)
    return graph


@contextmanager
def _calibration(
    graph: Graph, data: DataSource | Data | None, progress: Callable[[str], None] | None
) -> Iterator[None]:
    """Lets the passes run graphs on the data."""
    if data is None:
        yield
        return
    from nnconv.api.calibration import Calibration

    def write(trial: Graph, path: Path) -> Report:
        return _finish(trial, path, WriteOptions(protect="none"), "source", None, None, {})

    with Calibration(prepared_data(data), write, progress) as graph.info.calibration:
        yield
    if graph.info.int8_plan is not None:
        raise OptionError("`calibrate` changes nothing unless the pass `quantise` follows it")
    graph.info.calibration = None


@_collector_paused()
def save(
    graph: Graph,
    target: FilePath,
    *,
    fp16: bool = False,
    keep_fp32: str | Iterable[str] = (),
    protect: str | Protection = "auto",
    blob_names: str = "source",
    report: FilePath | None = None,
    observer: Observer | None = None,
) -> Report:
    """Write a graph with no further optional pass. `graph` stays as it was."""
    require_graph(graph, "save")
    target_name = formats.target_name(Path(target))
    options = _write_options(target_name, fp16, keep_fp32, protect)
    graph = optimize(graph, "none", target_name, observer=observer)
    return _finish(graph, Path(target), options, blob_names, report, observer, {})


def target_ports(source: Graph, target: str, io_layout: str) -> tuple[list[Port], list[Port]]:
    """The inputs and outputs that a conversion would have."""
    graph = optimize(source, "none", target, io_layout=io_layout)
    with about(graph.info.name):
        graph = _lowered(graph, None)
    return graph.input_ports, graph.output_ports


def pipeline_steps(target: str, passes: Passes = "default") -> list[str]:
    """Every step of a conversion, in order."""
    goal = formats.target(target)
    chosen = map(str, parse_passes(passes, goal.default_passes))
    splitting = ["split"] if goal.single_use else []
    return ["read", "lift", "layout", *chosen, "legalize", "lower", *splitting, "toposort", "write"]


def _lifted(
    source: Graph, target: Target, io_layout: str, observer: Observer | None, is_trial: bool = False
) -> Graph:
    if io_layout not in ("native", "source"):
        raise OptionError(f"io_layout must be 'native' or 'source', not {io_layout!r}")

    def lift(source: Graph) -> Graph:
        graph = formats.source_format(source).lift(source, target)
        graph.erase_dead()
        if not is_trial:
            trials = partial(_refusals_at_fixed_sizes, source, target, io_layout)
            graph.info.refusals_at_fixed_sizes = trials
        _recognise(graph, graph.info)
        if any(node.refusal for node in graph):
            _lowered(graph, None)  # raises, with the target's objections in the same list
        name_image_axes(graph)
        if io_layout == "native":
            use_native_layout(graph, target.channels_last)
        graph.info.needs_layout = True
        return graph

    return run_step("layout", _first_layout, run_step("lift", lift, source, observer), observer)


def _recognise(lifted: Graph, info: ModelInfo) -> None:
    """Note what kind of model it is, before passes change its structure."""
    info.caches = find_caches(lifted)
    info.decoder = find_decoder(lifted, info.caches)
    info.detector = find_detector(lifted)


def _first_layout(graph: Graph) -> None:
    layout(graph)
    graph.info.needs_layout = False


def _refusals_at_fixed_sizes(source: Graph, target: Target, io_layout: str) -> Iterator[set[str]]:
    for usual in _TRIAL_SIZES:
        trial = source.copy()
        trial.info.input_shapes = {
            port.source_name: [
                size if is_fixed(size) else 1 if port.has_batch and not axis else usual
                for axis, size in enumerate(value.shape)
            ]
            for value, port in zip(trial.inputs, trial.input_ports)
            if value.type.shape is not None
        }
        try:
            fix_input_shapes(trial, trial.info.input_shapes)
            _lowered(_lifted(trial, target, io_layout, None, is_trial=True), None)
        except UnsupportedError as error:
            if error.problems:
                yield {problem.layer for problem in error.problems}
        except NnconvError:
            continue  # the model does not take this size
        else:
            yield set()


def _lowered(graph: Graph, observer: Observer | None) -> Graph:
    target = graph.target
    assert target is not None
    unsplit(graph)
    run_step("legalize", legalize, graph, observer)
    graph = run_step("lower", formats.target_format(target.name).lower, graph, observer)
    if target.single_use:
        run_step("split", split, graph, observer)
    return run_step("toposort", toposort, graph, observer)


def _protected_files(graph: Graph, target: Path) -> list[Path]:
    """The source's files, unless the point is to replace the model with one of its own format."""
    try:
        is_in_place = target.samefile(graph.info.path)
    except OSError:  # a target that cannot be written gets its error when it is staged
        is_in_place = False
    if is_in_place and graph.info.source_format == formats.target_name(target):
        return []
    return graph.info.files


def _write_options(
    target: str, fp16: bool, keep_fp32: str | Iterable[str], protect: str | Protection
) -> WriteOptions:
    kept = (keep_fp32,) if isinstance(keep_fp32, str) else tuple(keep_fp32)
    if not isinstance(protect, Protection) and protect not in ("auto", "none"):
        raise OptionError(
            f"protect must be 'auto', 'none' or what measure_protection gives, not {protect!r}"
        )
    if kept or isinstance(protect, Protection):
        check_computes_in_half(target, "--keep-fp32" if kept else "a measured protection")
    return WriteOptions(fp16, kept, protect)


def check_computes_in_half(target: str, option: str) -> None:
    if not formats.target(target).computes_in_half:
        names = [own.name for own in formats.targets() if formats.target(own.name).computes_in_half]
        able = formats.listed(names, "or")
        raise OptionError(f"only {able} computes in half precision, so only it takes {option}")


def _finish(
    graph: Graph,
    path: Path,
    options: WriteOptions,
    blob_names: str,
    report_path: FilePath | None,
    observer: Observer | None,
    extras: Mapping[Path, Callable[[Graph], bytes]],
) -> Report:
    """Run the target's own steps on a graph that nobody else holds, and write it with `extras`."""
    write = formats.target_format(formats.target_name(path)).write
    assert write is not None
    with about(graph.info.name):
        name_ports(graph, blob_names)
        graph = _lowered(graph, observer)
        made = {extra: make(graph) for extra, make in extras.items()}
        with StagedFiles(_protected_files(graph, path)) as files:
            run_step("write", lambda graph: write(graph, path, files, options), graph, None)
            report = report_of(graph, files.paths)
            for extra, data in made.items():
                files.stage(extra).write_bytes(data)
            if report_path is not None:
                files.stage(Path(report_path)).write_text(report.to_json(), encoding="utf-8")
    return report
