"""Runs the source: in its own framework if that can be done safely, or as nnconv reads it."""

from __future__ import annotations

from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from nnconv import api
from nnconv.errors import RunError, UnsupportedError
from nnconv.formats import DEFAULT_TARGET, INTERCHANGE, source_format
from nnconv.formats.interface import Arrays, Runtime
from nnconv.formats.running.runner import Runner, require_runtime
from nnconv.ir import Graph, Port

READING = "nnconv's unoptimised reading, in onnxruntime"


def _lifted(source: Graph) -> Graph:
    """Only its structure is used, so any target that takes the source will do."""
    try:
        return api.optimize(source, "prune", INTERCHANGE.name, io_layout="source")
    except UnsupportedError:
        return api.optimize(source, "prune", DEFAULT_TARGET.name, io_layout="source")


class Reference:
    """Takes and gives arrays by source name, in the source's layout."""

    def __init__(
        self, source: Graph, runner: Runner, scratch: Path, framework: bool = True
    ) -> None:
        self.source = source
        self.runner = runner
        self.scratch = scratch
        self.lifted = _lifted(source)
        self.outputs = [port.source_name for port in self.lifted.output_ports]
        self.notes: list[str] = []
        self._format = format = source_format(source)
        self._written: dict[bool, api.Report] = {}

        has_states = len(self.lifted.inputs) != len(source.inputs)
        is_as_filed = not source.info.is_changed and not has_states
        self.framework: Runtime | None = None
        if framework and format.framework and is_as_filed:
            self.framework = format.framework(source, self.notes)
        own = format.runtime if format.runtime and format.runtime.accepts(source) else None
        self._is_copied = own is INTERCHANGE.runtime
        """Whether writing it in the interchange format leaves every node as it is."""
        self._runtime = own if own and is_as_filed and find_spec(own.package) else None
        if self._is_copied and Path(source.info.path).suffix.lower() not in format.suffixes:
            self._runtime = None  # it may be in a text form, which only nnconv reads

    @property
    def name(self) -> str:
        if self.framework:
            return f"{self._format.title} ({self.framework.package})"
        if self._format.runtime and (self._runtime or self._is_copied):
            return f"the source, in {self._format.runtime.package}"
        return READING

    def run(self, feeds: Arrays) -> Arrays:
        if self.framework:
            try:
                return self._run_file(self.framework, feeds, self.outputs)
            except RunError as error:
                results = self._run_reading(feeds, every_tensor=False)
                title = self._format.title
                self.notes.append(f"{title} cannot run the source: {error.args[0][:160]}")
                self.framework = None
                return results
        if self._runtime:
            try:
                return self._run_file(self._runtime, feeds, self.outputs)
            except RunError as error:
                if self._is_copied or "cannot load" not in error.args[0]:
                    raise
                package, self._runtime = self._runtime.package, None
                self.notes.append(
                    f"this {package} cannot load the source, which may be too old for it"
                )
        return self._run_reading(feeds, every_tensor=False)

    def tensors(self, feeds: Arrays) -> Arrays:
        """Every layer's output: the framework's where it gives it, as the reading may be wrong."""
        if self._runtime and self._runtime.contents:
            values = [v for node in self.source.sorted() if node.inputs for v in node.outputs]
            return self._run_file(self._runtime, feeds, [v.label.name for v in values if v.label])
        results = self._run_reading(feeds, every_tensor=True)
        tensors = {name: x for name, x in results.items() if isinstance(x, np.ndarray)}
        if self.framework:
            with suppress(RunError):
                tensors |= self._run_file(self.framework, feeds, list(tensors), inner=True)
        return tensors

    def _run_file(
        self, runtime: Runtime, feeds: Arrays, names: list[str], **options: Any
    ) -> Arrays:
        path = Path(self.source.info.path)
        if not self._format.lacks_batch_axis:
            return self.runner.run(runtime, path, feeds, names, **options)
        sample = {name: np.ascontiguousarray(x[0]) for name, x in feeds.items()}
        results = self.runner.run(runtime, path, sample, names, **options)
        return {name: x[None] for name, x in results.items()}

    def _run_reading(self, feeds: Arrays, every_tensor: bool) -> Arrays:
        runtime = INTERCHANGE.runtime
        assert runtime is not None
        require_runtime(runtime)
        if every_tensor not in self._written:
            graph = exposed(self.source) if every_tensor else self.source
            path = self.scratch / f"source{len(self._written)}{INTERCHANGE.suffixes[0]}"
            # With no pass, a node for which a plug-in has a rule would only be copied.
            passes = "prune" if self._format is INTERCHANGE and not self._is_copied else "none"
            try:
                self._written[every_tensor] = api.convert(graph, path, passes=passes)
            except UnsupportedError as error:
                reason = f"without its framework it runs as ONNX, and {error.args[0]}"
                raise UnsupportedError(f"{graph.info.name}: {reason}", error.problems) from None
        report = self._written[every_tensor]
        given = {port.name: feeds[port.source_name] for port in report.inputs}
        names = {port.name: port.source_name for port in report.outputs}
        results = self.runner.run(runtime, Path(report.files[0]), given, list(names))
        return {names[name]: array for name, array in results.items()}


def exposed(graph: Graph) -> Graph:
    """A copy in which every computed tensor that has a name is an output."""
    twin = graph.copy()
    twin.erase_dead()
    outputs = {port.source_name: (v, port) for v, port in zip(twin.outputs, twin.output_ports)}
    for node in twin.sorted():
        for value in node.outputs if node.inputs else ():
            if value.label and value.uses:
                outputs.setdefault(
                    value.label.name, (value, Port(value.label.name, value.label.name))
                )
    twin.set_outputs(*zip(*outputs.values()))
    return twin
