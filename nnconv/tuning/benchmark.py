"""`tune`: benchmarks orders of passes on one model or several."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from math import inf
from pathlib import Path
from time import monotonic
from typing import Any, cast, overload

from nnconv.api.sources import FilePath, Source
from nnconv.errors import OptionError, OutputError
from nnconv.formats.backend.staging import StagedFiles
from nnconv.formats.running.runner import DEFAULT_TIMEOUT
from nnconv.ir import Graph
from nnconv.passes.manager.registry import Passes, listed_passes
from nnconv.tuning.chart import check_chart, draw
from nnconv.tuning.commuting import non_commuting
from nnconv.tuning.contest import Contest
from nnconv.tuning.orders import Orders
from nnconv.tuning.ranking import compared, recommended
from nnconv.tuning.results import Candidate, Comparison, Tuning
from nnconv.tuning.workbench import Settings, load_plugins, opened, workbench

_SEARCH_SHARE = 0.6


@overload
def tune(
    source: list[Any] | tuple[Any, ...], passes: Iterable[Passes] = (), **options: Any
) -> Comparison: ...
@overload
def tune(source: Source | Graph, passes: Iterable[Passes] = (), **options: Any) -> Tuning: ...
def tune(
    source: Any,
    passes: Iterable[Passes] = (),
    *,
    permute: Passes | None = None,
    budget: float | None = None,
    commute: bool = False,
    target: str = "ncnn",
    fp16: bool = False,
    rounds: int = 15,
    threads: int = 1,
    keep: FilePath | None = None,
    chart: FilePath | None = None,
    chart_kind: str = "latency",
    plugin: FilePath | Sequence[FilePath] = (),
    data: FilePath | Mapping[str, Any] | None = None,
    seed: int = 0,
    tolerance: float | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    progress: Callable[[str], None] | None = None,
    **reading: Any,
) -> Tuning | Comparison:
    """Benchmark the given orders, every order of `permute`, and a search of `budget` seconds.

    A list of sources gives a `Comparison`. Further keywords, such as `input_shapes`, go to `load`.
    """
    load_plugins(plugin)
    settings = Settings(target, fp16, rounds, threads, data, seed, tolerance, timeout, progress)
    settings.check()
    if budget is not None and not 0 < budget < inf:
        raise OptionError(f"the budget must be a number of seconds above 0, not {budget:g}")
    if keep is not None and Path(keep).exists() and not Path(keep).is_dir():
        raise OutputError(f"cannot keep the candidates in {str(keep)!r}: it is not a folder")
    check_chart(chart, chart_kind)
    orders = Orders(target)
    given = [*map(orders.named, listed_passes(cast(Passes, passes)))]
    given += orders.permutations(permute) if permute else []
    usual = ["default"] if budget else ["default", "fuse,prune", "none"]
    given = list(dict.fromkeys(given or map(orders.named, usual)))
    searched = orders.plugin_passes() if budget and commute else []
    swapped = orders.distinct_steps(given + searched) if commute else None
    sources = source if isinstance(source, list | tuple) else [source]
    if not sources:
        raise OptionError("there is no model to tune")

    with ExitStack() as stack:
        graphs = [stack.enter_context(opened(each, reading)) for each in sources]
        protected = [file for graph in graphs for file in graph.info.files]
        files = stack.enter_context(StagedFiles(protected))

        def tuned(
            graph: Graph,
            entries: Sequence[str],
            budget: float | None = None,
            folder: FilePath | None = None,
            swapped: Sequence[str] | None = None,
        ) -> Tuning:
            with workbench(graph, settings) as bench:
                contest = Contest(bench, orders)
                candidates = _held(contest, entries, budget)
                return Tuning(
                    _kept(candidates, folder, files),
                    recommended(candidates),
                    settings.runtime.package,
                    contest.rounds,
                    graph.info.name,
                    None if swapped is None else list(non_commuting(bench, orders, swapped)),
                )

        result: Tuning | Comparison
        if not isinstance(source, list | tuple):
            result = tuned(graphs[0], given, budget, keep, swapped)
        else:
            if budget:  # each model's winner then has to prove itself on all of them
                winners = [tuned(graph, given, budget / len(graphs)).best for graph in graphs]
                given = list(dict.fromkeys([*given, *filter(None, winners)]))
            tunings = []
            for number, graph in enumerate(graphs, 1):
                folder = keep and Path(keep, f"{number}-{Path(graph.info.path).stem}")
                tunings.append(tuned(graph, given, None, folder, swapped))
            result = compared(tunings, given, rivals=max(len(given) - 1, 1) if budget else 1)
        if chart is not None:
            files.stage(Path(chart)).write_text(draw(result, chart_kind), encoding="utf-8")
    return result


def _held(contest: Contest, orders: Sequence[str], budget: float | None) -> list[Candidate]:
    for order in orders:
        contest.enter(order)
    if not budget:
        return contest.final(list(contest.timers))
    start = monotonic()
    return contest.final(contest.search(start + budget * _SEARCH_SHARE), start + budget)


def _kept(
    candidates: list[Candidate], folder: FilePath | None, files: StagedFiles
) -> list[Candidate]:
    """The candidates with their files copied to a folder of each one's rank, or with none."""
    if folder is None:
        return [own._replace(files=()) for own in candidates]
    kept = []
    for rank, own in enumerate(candidates, 1):
        copies = [Path(folder, f"{rank:02}", Path(file).name) for file in own.files]
        for file, copy in zip(own.files, copies):
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, files.stage(copy))
        kept.append(own._replace(files=[str(copy) for copy in copies]))
    return kept
