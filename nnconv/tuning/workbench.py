"""Compiles one source in a scratch folder, and runs the results."""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any, NamedTuple

from nnconv import api, formats
from nnconv.api.sources import FilePath, Source
from nnconv.errors import OptionError
from nnconv.formats.interface import Runtime
from nnconv.ir import Graph, Origin
from nnconv.ops.costs import multiply_adds
from nnconv.passes.manager.registry import Passes
from nnconv.sizes import is_fixed
from nnconv.verification.check import (
    Trial,
    Verifier,
    checked_tolerance,
    verifier,
)

MIN_ROUNDS = 7


class Settings(NamedTuple):
    target: str
    fp16: bool
    rounds: int
    threads: int
    data: FilePath | Mapping[str, Any] | None
    seed: int
    given_tolerance: float | None
    timeout: float
    progress: Callable[[str], None] | None

    @property
    def runtime(self) -> Runtime:
        if runtime := formats.target_format(self.target).runtime:
            return runtime
        able = formats.listed([own.name for own in formats.targets() if own.runtime], "and")
        raise OptionError(f"only {able} models can be timed here, not {self.target!r}")

    def check(self) -> None:
        checked_tolerance(self.given_tolerance or 0, may_be_infinite=True)
        if self.runtime and (self.rounds < MIN_ROUNDS or self.threads < 1):
            raise OptionError(f"timing needs at least {MIN_ROUNDS} rounds and one thread")

    def say(self, text: str) -> None:
        if self.progress:
            self.progress(text)


class Compiled(NamedTuple):
    path: Path
    optimised: Graph
    lowered: Graph
    report: api.Report

    def digest(self) -> bytes:
        digests = []
        for name in self.report.files:
            with Path(name).open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").digest())
        return b"".join(digests)

    def discard(self) -> None:
        shutil.rmtree(self.path.parent)


class Workbench:
    def __init__(self, source: Graph, settings: Settings, scratch: Path, session: Verifier) -> None:
        self.source, self.settings = source, settings
        self._scratch, self._session = scratch, session
        self._sizes: dict[str, int] = {}
        """The free sizes of the sample that is timed."""

    @property
    def has_run_source(self) -> bool:
        return self._session.has_run_source

    def optimize(self, order: Passes, start: Graph | None = None) -> Graph:
        graph = self.source if start is None else start
        return api.optimize(graph, order, self.settings.target, data=self._session.given)

    def save(self, graph: Graph) -> Compiled:
        suffix = formats.target_format(self.settings.target).suffixes[0]
        path = Path(mkdtemp(dir=self._scratch), f"model{suffix}")
        stages: list[Graph] = []
        report = api.save(
            graph, path, fp16=self.settings.fp16, observer=lambda _, stage: stages.append(stage)
        )
        return Compiled(path, graph, stages[-1], report)

    def try_out(self, compiled: Compiled) -> Trial:
        # A pass may change what an input means, and the check must feed it accordingly.
        self._session.input_changes = compiled.optimised.info.input_changes
        settings = self.settings
        trial = self._session.trial(
            compiled.path, settings.given_tolerance, settings.fp16, settings.threads
        )
        lifted = self._session.reference.lifted
        for port, value in zip(lifted.input_ports, lifted.inputs):
            sizes = zip(value.type.shape or (), trial.input_shapes[port.source_name])
            self._sizes |= {str(size): number for size, number in sizes if not is_fixed(size)}
        return trial

    def multiply_adds(self, optimised: Graph) -> dict[Origin, int | None]:
        """By source layer. None for a layer that has no core ops or no known size."""
        graph = optimised if optimised.is_lifted else self._session.reference.lifted
        counts = multiply_adds(graph, self._sizes).items()
        return {layer: int(n) if n is not None and is_fixed(n) else None for layer, n in counts}

    def total_multiply_adds(self, optimised: Graph) -> int | None:
        counts = self.multiply_adds(optimised).values()
        return None if None in counts else sum(filter(None, counts))


@contextmanager
def workbench(source: Graph, settings: Settings) -> Iterator[Workbench]:
    with (
        TemporaryDirectory() as scratch,
        verifier(source, settings.data, settings.seed, False, settings.timeout) as session,
    ):
        yield Workbench(source, settings, Path(scratch), session)


def load_plugins(plugins: FilePath | Sequence[FilePath]) -> None:
    for plugin in [plugins] if isinstance(plugins, str | PathLike) else plugins:
        api.load_plugin(plugin)


def opened(source: Source | Graph, reading: Mapping[str, Any]) -> AbstractContextManager[Graph]:
    if isinstance(source, Graph) and reading:
        raise OptionError(f"this graph is read already, so it takes no {next(iter(reading))!r}")
    return api.opened(source, **reading)
