"""`tune`: compiles each order of passes, checks the result, and times those that differ."""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any, NamedTuple

from nnconv import api, formats
from nnconv.api.conversion import FilePath
from nnconv.errors import MismatchError, NnconvError, OptionError, OutputError, RunError
from nnconv.formats.backend.staging import StagedFiles
from nnconv.ir import Graph
from nnconv.tuning.latency import Latency, Timer, is_slower, summary, time_in_turns
from nnconv.tuning.orders import all_orders, as_option, neighbours
from nnconv.verification.check import Verifier, default_tolerance, verifier
from nnconv.verification.runtime import DEFAULT_TIMEOUT

Order = str | Iterable[str]

MIN_ROUNDS = 7
_SEARCH_ROUNDS = 3
_MAX_FINALISTS = 8
_MAX_STALE_TRIES = 200
_SEARCH_SHARE = 0.6


class Candidate(NamedTuple):
    passes: str
    verdict: str
    """fastest, tie, slower, untimed (a search dropped it), wrong or refused"""
    layers: int = 0
    size: int = 0
    """Bytes of all its files."""
    timings: Sequence[tuple[str, float]] = ()
    """(step, seconds) of compiling it, without reading the source."""
    latency: Latency | None = None
    same_as: str | None = None
    """An earlier order that gave the same bytes, and was measured for both."""
    fault: str = ""
    files: Sequence[str] = ()

    @property
    def matches(self) -> bool:
        return self.verdict not in ("wrong", "refused")


class Tuning(NamedTuple):
    candidates: list[Candidate]
    """The fastest first."""
    best: str | None
    """What to give `--passes`; None if no order gives a right model."""
    runtime: str
    rounds: int


def tune(
    source: FilePath | Graph,
    passes: Iterable[Order] = (),
    *,
    permute: Order | None = None,
    budget: float | None = None,
    target: str = "ncnn",
    fp16: bool = False,
    rounds: int = 15,
    threads: int = 1,
    keep: FilePath | None = None,
    data: FilePath | Mapping[str, Any] | None = None,
    seed: int = 0,
    tolerance: float | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    progress: Callable[[str], None] | None = None,
) -> Tuning:
    """Benchmark the given orders, every order of `permute`, and a search of `budget` seconds."""
    runtime = formats.target_format(target).runtime
    if runtime is None:
        able = formats.listed([own.name for own in formats.targets() if own.runtime], "and")
        raise OptionError(f"only {able} models can be timed here, not {target!r}")
    if rounds < MIN_ROUNDS or threads < 1:
        raise OptionError(f"timing needs at least {MIN_ROUNDS} rounds and one thread")
    if budget is not None and not 0 < budget < inf:
        raise OptionError(f"the budget must be a number of seconds above 0, not {budget:g}")
    if keep is not None and Path(keep).exists() and not Path(keep).is_dir():
        raise OutputError(f"cannot keep the candidates in {str(keep)!r}: it is not a folder")
    orders = [*map(as_option, [passes] if isinstance(passes, str) else passes)]
    orders += all_orders(permute) if permute else []
    orders = orders or (["default"] if budget else ["default", "fuse,prune", "none"])
    for order in orders:
        api.pipeline_steps(target, order)
    graph = source if isinstance(source, Graph) else api.load(source)
    tolerance = tolerance or default_tolerance(fp16)
    with TemporaryDirectory() as scratch, verifier(graph, data, seed, False, timeout) as session:
        contest = _Contest(
            graph, target, fp16, Path(scratch), session, tolerance, threads, progress
        )
        for order in orders:
            contest.enter(order)
        finalists = contest.search(budget, seed) if budget else list(contest.timers)
        candidates, best = contest.final(finalists, rounds, seed)
        return Tuning(_kept(candidates, keep, graph), best, runtime.package, rounds)


class _Contest:
    def __init__(
        self,
        source: Graph,
        target: str,
        fp16: bool,
        scratch: Path,
        session: Verifier,
        tolerance: float,
        threads: int,
        progress: Callable[[str], None] | None,
    ) -> None:
        self.source, self.target, self.fp16, self.scratch = source, target, fp16, scratch
        self.session, self.tolerance, self.threads = session, tolerance, threads
        self.progress = progress or (lambda text: None)
        self.entries: dict[str, Candidate] = {}
        self.timers: dict[str, Timer] = {}
        """For the right models, one for each that differs."""
        self._by_bytes: dict[bytes, str] = {}
        self._name = f"model{formats.target_format(target).suffixes[0]}"
        # This also keeps the time of imports out of the first order's figures.
        api.convert(source, scratch / self._name, passes="none", fp16=fp16)

    def enter(self, order: str) -> bool:
        """Compile and check an order; return whether it gave a new, right model."""
        if order in self.entries:
            return False
        self.progress(f"trying order {len(self.entries) + 1}")
        folder = self.scratch / str(len(self.entries))
        folder.mkdir()
        path = folder / self._name
        try:
            report = api.convert(
                self.source, path, passes=order, fp16=self.fp16, observer=self._see
            )
        except NnconvError as error:
            self.entries[order] = Candidate(order, "refused", fault=str(error))
            return False
        files = [Path(file) for file in report.files]
        size = sum(file.stat().st_size for file in files)
        timings = report.timings[len(self.source.info.timings) :]
        entry = Candidate(order, "wrong", report.target_layers, size, timings)
        twin = self._by_bytes.setdefault(b"".join(map(_digest, files)), order)
        if twin != order:
            shutil.rmtree(folder)
            self.entries[order] = entry._replace(same_as=twin)
            return False
        self.entries[order] = entry._replace(files=report.files)
        try:
            self.timers[order] = self.session.timer(path, self.tolerance, self.threads)
        except (RunError, MismatchError) as error:
            if not self.session.has_run_source:
                raise
            self.entries[order] = self.entries[order]._replace(fault=error.args[0])
        return order in self.timers

    def _see(self, step: str, graph: Graph) -> None:
        """A pass may change what an input means, and the check must feed it accordingly."""
        self.session.input_changes = graph.info.input_changes

    def search(self, budget: float, seed: int) -> list[str]:
        """Climb from the orders given, and return those with the best few."""
        deadline = monotonic() + budget * _SEARCH_SHARE
        asked, given = set(self.entries), list(self.timers)
        if not given:
            return given
        starts, relative, stale = given[:1], {given[0]: 1.0}, 0
        default = formats.target(self.target).default_passes
        for order in neighbours(starts, default, seed):
            if monotonic() > deadline or (stale := stale + 1) > _MAX_STALE_TRIES:
                break
            if self.enter(order):
                pair = {key: self.timers[key] for key in (given[0], order)}
                base, own = map(min, time_in_turns(pair, _SEARCH_ROUNDS, seed).values())
                relative[order], stale = own / base, 0
                starts[:] = sorted(relative, key=relative.__getitem__)[:2]
        self.entries = {k: v for k, v in self.entries.items() if k in asked or not v.same_as}
        found = sorted(relative, key=relative.__getitem__)[:_MAX_FINALISTS]
        return list(dict.fromkeys(given + found))

    def final(
        self, finalists: list[str], rounds: int, seed: int
    ) -> tuple[list[Candidate], str | None]:
        """The candidates, the fastest first, and the order to recommend."""
        self.progress(f"timing {len(finalists)} models")
        times = time_in_turns({order: self.timers[order] for order in finalists}, rounds, seed)
        fastest = min(times, key=lambda order: summary(times[order]), default=None)
        candidates = []
        for order, entry in self.entries.items():
            measured = entry.same_as or order
            if fastest and measured in times:
                verdict = "slower" if is_slower(times[measured], times[fastest]) else "tie"
                verdict = "fastest" if measured == fastest else verdict
                candidates.append(entry._replace(verdict=verdict, latency=summary(times[measured])))
            elif measured in self.timers:
                candidates.append(entry._replace(verdict="untimed"))
            else:
                candidates.append(entry._replace(fault=self.entries[measured].fault))
        candidates.sort(key=lambda own: own.latency or Latency(*[inf] * 3))
        # Among ties the measurements cannot choose, so take the usual order or the smallest model.
        ties = [own for own in candidates if own.verdict in ("fastest", "tie")]
        best = min(
            ties, key=lambda c: (c.passes != "default", c.layers, len(c.passes)), default=None
        )
        return candidates, best and best.passes


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _kept(candidates: list[Candidate], folder: FilePath | None, source: Graph) -> list[Candidate]:
    """The candidates with their files copied to a folder of each one's rank, or with none."""
    if folder is None:
        return [own._replace(files=()) for own in candidates]
    kept = []
    with StagedFiles(source.info.files) as files:
        for rank, own in enumerate(candidates, 1):
            copies = [Path(folder, f"{rank:02}", Path(file).name) for file in own.files]
            for file, copy in zip(own.files, copies):
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, files.stage(copy))
            kept.append(own._replace(files=[str(copy) for copy in copies]))
    return kept
