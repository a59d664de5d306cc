"""A converted model as found on disk: its inputs, outputs and tensors, and how to run it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnconv import api
from nnconv.errors import ModelError, about
from nnconv.formats.detect import detect_format
from nnconv.formats.ncnn.file.param import ParamLayer, parse_param
from nnconv.formats.ncnn.file.paths import find_weights
from nnconv.formats.ncnn.file.vocabulary import stated_sizes
from nnconv.formats.ncnn.file.writer import FLOAT16_TAG
from nnconv.ir.sizes import is_fixed
from nnconv.verification.reference import exposed
from nnconv.verification.runtime import Arrays, Runner, require_runtime
from nnconv.verification.safety import check_external_data

_COPYING_LAYERS = {"Split", "Reshape", "Crop", "Slice", "Concat", "Permute", "Tile", "Noop"}
_COPYING_LAYERS |= {"Flatten", "Squeeze", "ExpandDims"}
_SCANNED_WORDS = 2**18


class Input(NamedTuple):
    name: str
    dtype: Any
    shape: tuple[int | None, ...] | None
    """As far as the file says."""


class Converted:
    target: str
    runtime: str
    inputs: list[Input]
    outputs: list[str]
    layers: dict[str, str]
    """The layer that makes each tensor, in the order that they run."""
    has_half_weights: bool
    input_changes: Sequence[tuple[str, Callable[[Any], Any]]] = ()

    def __init__(self, path: Path, runner: Runner) -> None:
        self.path = path
        self.runner = runner

    def run(self, feeds: Arrays, names: Sequence[str], **options: Any) -> Arrays:
        return self.runner.run(self.runtime, self.path, feeds, names, **options)

    def tensors(self, feeds: Arrays, names: Sequence[str]) -> Arrays:
        return self.run(feeds, names)


class _Ncnn(Converted):
    target = runtime = "ncnn"

    def __init__(self, path: Path, runner: Runner) -> None:
        super().__init__(path, runner)
        layers = parse_param(path)
        if not (weights := find_weights(path)).is_file():
            raise ModelError(f"its weights {weights.name!r} are missing")
        ids = _ids(layers)
        self.inputs = [_ncnn_input(layer, ids) for layer in layers if layer.kind == "Input"]
        self.layers = {
            blob: layer.name
            for layer in layers
            for blob in layer.outputs
            if layer.kind != "Input" and (blob not in ids or layer.kind not in _COPYING_LAYERS)
        }
        read = {blob for layer in layers for blob in layer.inputs}
        self.outputs = [blob for blob in self.layers if blob not in read]
        self.has_half_weights = _has_half_tag(weights)


def _has_half_tag(weights: Path) -> bool:
    """As a float the tag is 3e-38, which no trained weight is."""
    tag = np.frombuffer(FLOAT16_TAG, np.uint32)[0]
    with weights.open("rb") as file:
        while (words := np.fromfile(file, np.uint32, _SCANNED_WORDS)).size:
            if tag in words:
                return True
    return False


def _ids(layers: list[ParamLayer]) -> set[str]:
    """The blobs that reach an Embed layer unchanged, and so are int32."""
    ids: set[str] = set()
    for layer in reversed(layers):
        if layer.kind == "Embed" or (layer.kind in _COPYING_LAYERS and ids & {*layer.outputs}):
            ids.update(layer.inputs if layer.kind == "Concat" else layer.inputs[:1])
    return ids


def _ncnn_input(layer: ParamLayer, ids: set[str]) -> Input:
    name = layer.outputs[0]
    return Input(name, np.int32 if name in ids else np.float32, stated_sizes(layer.params))


class _Onnx(Converted):
    """A Barracuda model is read back and run as ONNX, since its own runtime needs Unity."""

    runtime = "onnxruntime"

    def __init__(self, path: Path, runner: Runner, scratch: Path) -> None:
        super().__init__(path, runner)
        self.graph = graph = api.load(path)
        self.target = graph.info.source_format
        if self.target == "onnx":
            check_external_data(graph)
        self._exposed = scratch / "converted1.onnx"
        self._is_exposed = False
        self.inputs = [
            Input(
                port.name,
                value.type.dtype,
                None
                if value.type.shape is None
                else tuple(n if is_fixed(n) else None for n in value.shape),
            )
            for value, port in zip(graph.inputs, graph.input_ports)
        ]
        self.outputs = [port.name for port in graph.output_ports]
        computed = [value for node in graph.sorted() if node.inputs for value in node.outputs]
        self.layers = {v.label.name: v.producer.name for v in computed if v.label and v.uses}
        constants = [node.attrs["value"] for node in graph if node.outputs and node.output.const]
        stored = [getattr(tensor, "array", tensor).dtype for tensor in constants]
        self.has_half_weights = np.float16 in stored
        if self.target != "onnx":
            self.path = Path(api.save(graph, scratch / "converted0.onnx").files[0])

    def tensors(self, feeds: Arrays, names: Sequence[str]) -> Arrays:
        if not self._is_exposed:
            api.save(exposed(self.graph), self._exposed)
            self._is_exposed = True
        return self.runner.run(self.runtime, self._exposed, feeds, names)


def open_converted(path: Path, runner: Runner, scratch: Path) -> Converted:
    is_ncnn = path.suffix.lower() == ".param"
    with about(str(path)):
        try:
            if not is_ncnn and detect_format(path) not in ("onnx", "barracuda"):
                raise ModelError("this is not a converted model: give a .param, .onnx or .nn file")
            require_runtime("ncnn" if is_ncnn else "onnxruntime")
            return _Ncnn(path, runner) if is_ncnn else _Onnx(path, runner, scratch)
        except OSError as error:
            raise ModelError(f"cannot read it: {error.strerror}") from None
