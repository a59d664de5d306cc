"""Runs the source: in its own framework if that is possible and safe, otherwise as nnconv reads it."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from nnconv import api
from nnconv.errors import RunError
from nnconv.ir import Graph, Port
from nnconv.verification.runtime import Arrays, Runner, require_runtime

READING = "nnconv's unoptimised reading, in onnxruntime"
_KERAS_PACKAGES = {2: "tf_keras", 3: "keras"}
_OWN_MODULES = ("keras", "tf_keras", "tensorflow")


def _names_code(item: Any) -> bool:
    """Whether loading a config could run or import something that is not Keras's own."""
    if isinstance(item, dict):
        module = item.get("module")
        is_foreign = isinstance(module, str) and module.partition(".")[0] not in _OWN_MODULES
        if is_foreign or item.get("class_name") in ("Lambda", "__lambda__"):
            return True
        item = list(item.values())
    return isinstance(item, list | tuple) and any(map(_names_code, item))


def _keras_package(source: Graph) -> str | None:
    layers = [node for node in source if node.op.domain == "keras"]
    if not layers or source.info.companions or source.info.is_changed:
        return None
    if any(node.op.name == "Lambda" or _names_code(node.attrs) for node in layers):
        return None
    package = _KERAS_PACKAGES.get(layers[0].detail.generation)
    return package if package and find_spec(package) else None


class Reference:
    """Takes and gives arrays by source name, in the source's layout."""

    def __init__(
        self, source: Graph, runner: Runner, scratch: Path, framework: bool = True
    ) -> None:
        self.source = source
        self.runner = runner
        self.scratch = scratch
        self.lifted = api.optimize(source, "prune", "onnx", io_layout="source")
        self.inputs = [port.source_name for port in self.lifted.input_ports]
        self.outputs = [port.source_name for port in self.lifted.output_ports]
        self.notes: list[str] = []
        has_states = len(self.inputs) != len(source.inputs)
        self._package = _keras_package(source) if framework and not has_states else None
        self._written: dict[bool, api.Report] = {}

    @property
    def name(self) -> str:
        if self._package:
            return f"Keras ({self._package})"
        return "the source, in onnxruntime" if self.source.info.source_format == "onnx" else READING

    def run(self, feeds: Arrays) -> Arrays:
        if not self._package:
            return self._run_reading(feeds, every_tensor=False)
        path = Path(self.source.info.path)
        try:
            return self.runner.run("keras", path, feeds, self.outputs, package=self._package)
        except RunError as error:
            results = self._run_reading(feeds, every_tensor=False)
            self.notes.append(f"Keras cannot run the source: {error.args[0][:160]}")
            self._package = None
            return results

    def tensors(self, feeds: Arrays) -> Arrays:
        """The output of every layer, in the source's order."""
        results = self._run_reading(feeds, every_tensor=True)
        return {name: x for name, x in results.items() if isinstance(x, np.ndarray)}

    def _run_reading(self, feeds: Arrays, every_tensor: bool) -> Arrays:
        require_runtime("onnxruntime")
        info = self.source.info
        if info.source_format == "onnx" and not every_tensor and not info.is_changed:
            path = Path(info.path)
            if path.suffix.lower() == ".onnx":
                return self.runner.run("onnxruntime", path, feeds, self.outputs)
        if every_tensor not in self._written:
            graph = exposed(self.source) if every_tensor else self.source
            self._written[every_tensor] = api.save(
                graph, self.scratch / f"source{every_tensor:d}.onnx"
            )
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
                outputs.setdefault(value.label.name, (value, Port(*[value.label.name] * 2)))
    twin.set_outputs(*zip(*outputs.values()))
    return twin
