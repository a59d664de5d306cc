"""A converted model as found on disk: its inputs, outputs and tensors, and how to run it."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nnconv import api, formats
from nnconv.errors import ModelError, NnconvError, about
from nnconv.formats.detect import detect_format
from nnconv.formats.interface import Arrays, Contents, Format, Input
from nnconv.formats.running.runner import Runner, require_runtime
from nnconv.ir import Graph, Port, Value
from nnconv.sizes import is_fixed
from nnconv.verification.reference import exposed


class Converted:
    """One whose format has no runtime is read back, and runs in the interchange format."""

    def __init__(self, path: Path, runner: Runner, scratch: Path) -> None:
        self.path, self.runner, self.scratch = path, runner, scratch
        self.input_changes: Sequence[tuple[str, Callable[[Any], Any]]] = ()
        self.is_rounded = False
        """Whether it takes the measure for quantised models."""
        self.phone: Any = None
        """The simulation that runs it in place of its runtime."""
        with about(str(path)):
            try:
                self._open()
            except OSError as error:
                raise ModelError(f"cannot read it: {error.strerror}") from None

    def _open(self) -> None:
        self.format = _format_of(self.path)
        runs_as = self.format if self.format.runtime else formats.INTERCHANGE
        assert runs_as.runtime is not None
        self.runtime, self._suffix = runs_as.runtime, runs_as.suffixes[0]
        require_runtime(self.runtime)
        if self.runtime.contents:
            self.contents = self.runtime.contents(self.path)
            return
        if not self.format.read:
            raise ModelError(
                f"nnconv cannot read {self.format.title} files, so it cannot check one"
            )
        self._graph = api.load(self.path)
        self.contents = _contents_of(self._graph)
        if self.format.runtime:
            self.runtime.accepts(self._graph)  # raises if it is unsafe to run
        else:
            self.path = Path(self._written(self._graph, "converted").files[0])

    def on_phone(self) -> Converted:
        """The same file, with the results that a phone would give."""
        assert self.runtime.phone is not None
        twin = copy(self)
        twin.contents = self.contents._replace(has_half_weights=True)
        with about(str(self.path)):
            twin.phone = self.runtime.phone(self.path, self.run)
        return twin

    def as_in_an_app(self) -> Converted:
        twin = copy(self)
        twin.runtime = self.runtime.as_in_an_app()
        return twin

    def run(self, feeds: Arrays, names: Sequence[str], **options: Any) -> Arrays:
        if self.phone:
            return self.phone.run(feeds, names)
        return self.runner.run(self.runtime, self.path, feeds, names, **options)

    def tensors(self, feeds: Arrays, names: list[str]) -> Arrays:
        """All of `names`, which are in running order, or those before the first that fails."""
        with suppress(NnconvError):
            if self.runtime.contents:
                return self.run(feeds, names)
            return self.runner.run(self.runtime, self._exposed, feeds, names)
        run_part = self.run if self.runtime.contents else self._run_cut
        longest: Arrays = {}

        def fails(count: int) -> bool:
            try:
                longest.update(run_part(feeds, names[: count + 1]))
            except NnconvError:
                return True
            return False

        if bisect_left(range(len(names)), True, key=fails) == 0 and self.runtime.contents:
            # Weights that do not load fail every tensor alike, which says nothing of the first.
            return self.run(feeds, names[:1])
        return longest

    @cached_property
    def _exposed(self) -> Path:
        return Path(self._written(exposed(self._graph), "exposed").files[0])

    def _run_cut(self, feeds: Arrays, names: Sequence[str]) -> Arrays:
        part = self._graph.copy()
        values = {v.label.name: v for node in part for v in node.outputs if v.label}
        values |= {port.name: value for port, value in zip(part.output_ports, part.outputs)}
        part.set_outputs([values[name] for name in names], [Port(name, name) for name in names])
        part.erase_dead()
        report = self._written(part, "part")
        given = {port.name: feeds[port.name] for port in report.inputs}
        return self.runner.run(self.runtime, Path(report.files[0]), given, names)

    def _written(self, graph: Graph, stem: str) -> api.Report:
        path = self.scratch / f"{stem}{self._suffix}"
        return api.convert(graph, path, passes="none", io_layout="source")


def _format_of(path: Path) -> Format:
    """By content, unless the suffix names a target whose files need not or cannot be read."""
    named = formats.written_as(path)
    if named and (not named.read or (named.runtime and named.runtime.contents)):
        return named
    if (format := detect_format(path)).target:
        return format
    suffixes = formats.listed([target.suffixes[0] for target in formats.targets()], "or")
    raise ModelError(f"this is not a converted model: give a {suffixes} file")


def _contents_of(graph: Graph) -> Contents:
    computed = [value for node in graph.sorted() if node.inputs for value in node.outputs]
    constants = [node.attrs["value"] for node in graph if node.outputs and node.output.const]
    return Contents(
        [_input(port, value) for port, value in zip(graph.input_ports, graph.inputs)],
        [port.name for port in graph.output_ports],
        {v.label.name: v.producer.name for v in computed if v.label and v.uses},
        np.float16 in [getattr(tensor, "array", tensor).dtype for tensor in constants],
        is_quantised=any(map(formats.source_format(graph).quantised_part, graph)),
    )


def _input(port: Port, value: Value) -> Input:
    dtype, shape = value.type
    sizes = None if shape is None else tuple(n if is_fixed(n) else None for n in shape)
    return Input(port.name, dtype, sizes)
