"""Runs the source: in its own framework if that can be done safely, or as nnconv reads it."""

from __future__ import annotations

from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from nnconv import api
from nnconv.errors import RunError, UnsupportedError
from nnconv.ir import Graph, Port
from nnconv.verification.runtime import Arrays, Runner, require_runtime
from nnconv.verification.safety import check_external_data, keras_hazard

READING = "nnconv's unoptimised reading, in onnxruntime"
_KERAS_PACKAGES = {2: "tf_keras", 3: "keras"}


def _keras_package(source: Graph, notes: list[str]) -> str | None:
    layer = next((node for node in source if node.op.domain == "keras"), None)
    package = layer and _KERAS_PACKAGES.get(layer.detail.generation)
    if not package or source.info.companions or source.info.is_changed:
        return None
    if hazard := keras_hazard(Path(source.info.path)):
        notes.append(f"the source was not given to Keras: {hazard}")
    elif not find_spec(package):
        notes.append(f"to compare with Keras itself, install {package}")
    else:
        return package
    return None


def _lifted(source: Graph) -> Graph:
    """Only its structure is used, so any target that takes the source will do."""
    try:
        return api.optimize(source, "prune", "onnx", io_layout="source")
    except UnsupportedError:
        return api.optimize(source, "prune", "ncnn", io_layout="source")


class Reference:
    """Takes and gives arrays by source name, in the source's layout."""

    def __init__(
        self, source: Graph, runner: Runner, scratch: Path, framework: bool = True
    ) -> None:
        self.source = source
        self.runner = runner
        self.scratch = scratch
        self.lifted = _lifted(source)
        self.inputs = [port.source_name for port in self.lifted.input_ports]
        self.outputs = [port.source_name for port in self.lifted.output_ports]
        self.notes: list[str] = []
        has_states = len(self.inputs) != len(source.inputs)
        self._package = _keras_package(source, self.notes) if framework and not has_states else None
        self._runs_as_it_is = source.info.source_format == "onnx"
        if self._runs_as_it_is:
            from nnconv.formats.onnx.lift.lifting import has_plugin_rule

            check_external_data(source)
            self._runs_as_it_is = not any(map(has_plugin_rule, source))
        info = source.info
        self._runs_in_ncnn = (
            info.source_format == "ncnn" and not info.is_changed and bool(find_spec("ncnn"))
        )
        self._written: dict[bool, api.Report] = {}

    @property
    def name(self) -> str:
        if self._package:
            return f"Keras ({self._package})"
        if self._runs_in_ncnn:
            return "the source, in ncnn"
        return "the source, in onnxruntime" if self._runs_as_it_is else READING

    def run(self, feeds: Arrays) -> Arrays:
        if self._runs_in_ncnn:
            try:
                return self._run_ncnn(feeds, self.outputs)
            except RunError as error:
                if "cannot load" not in error.args[0]:
                    raise
                self.notes.append("this ncnn cannot load the source, which may be too old for it")
                self._runs_in_ncnn = False
        if not self._package:
            return self._run_reading(feeds, every_tensor=False)
        try:
            return self._run_keras(feeds, self.outputs)
        except RunError as error:
            results = self._run_reading(feeds, every_tensor=False)
            self.notes.append(f"Keras cannot run the source: {error.args[0][:160]}")
            self._package = None
            return results

    def tensors(self, feeds: Arrays) -> Arrays:
        """Every layer's output: Keras's own where it gives it, as the reading may be the fault."""
        if self._runs_in_ncnn:
            blobs = [
                value for node in self.source.sorted() if node.inputs for value in node.outputs
            ]
            return self._run_ncnn(feeds, [value.label.name for value in blobs if value.label])
        results = self._run_reading(feeds, every_tensor=True)
        tensors = {name: x for name, x in results.items() if isinstance(x, np.ndarray)}
        if self._package:
            with suppress(RunError):
                tensors |= self._run_keras(feeds, list(tensors), inner=True)
        return tensors

    def _run_ncnn(self, feeds: Arrays, names: list[str]) -> Arrays:
        """Its blobs lack the batch axis that the graph gives them."""
        blobs = {name: np.ascontiguousarray(x[0]) for name, x in feeds.items()}
        results = self.runner.run("ncnn", Path(self.source.info.path), blobs, names)
        return {name: x[None] for name, x in results.items()}

    def _run_keras(self, feeds: Arrays, names: list[str], inner: bool = False) -> Arrays:
        path = Path(self.source.info.path)
        return self.runner.run("keras", path, feeds, names, package=self._package, inner=inner)

    def _run_reading(self, feeds: Arrays, every_tensor: bool) -> Arrays:
        require_runtime("onnxruntime")
        info = self.source.info
        if self._runs_as_it_is and not every_tensor and not info.is_changed:
            path = Path(info.path)
            if path.suffix.lower() == ".onnx":
                return self.runner.run("onnxruntime", path, feeds, self.outputs)
        if every_tensor not in self._written:
            graph = exposed(self.source) if every_tensor else self.source
            path = self.scratch / f"source{every_tensor:d}.onnx"
            try:
                if info.source_format == "onnx" and not self._runs_as_it_is:
                    graph = api.optimize(graph, "prune", "onnx")  # with no pass it is only copied
                self._written[every_tensor] = api.save(graph, path)
            except UnsupportedError as error:
                reason = f"without its framework it runs as ONNX, and {error.args[0]}"
                raise UnsupportedError(f"{info.path}: {reason}", error.problems) from None
        report = self._written[every_tensor]
        given = {port.name: feeds[port.source_name] for port in report.inputs}
        names = {port.name: port.source_name for port in report.outputs}
        results = self.runner.run("onnxruntime", Path(report.files[0]), given, list(names))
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
