"""What a .param file takes and gives, whether or not nnconv knows its layers."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.interface import Contents, Input, ReadOptions
from nnconv.formats.ncnn.file.param import ParamLayer, parse_param
from nnconv.formats.ncnn.file.paths import find_weights
from nnconv.formats.ncnn.file.quantised import is_quantised
from nnconv.formats.ncnn.file.vocabulary import stated_sizes
from nnconv.formats.ncnn.file.writer import FLOAT16_TAG
from nnconv.formats.ncnn.lift.inputs import Sizes
from nnconv.formats.ncnn.lift.lifting import read

_COPYING_LAYERS = {"Split", "Reshape", "Crop", "Slice", "Concat", "Permute", "Tile", "Noop"}
_COPYING_LAYERS |= {"Flatten", "Squeeze", "ExpandDims"}
_SCANNED_WORDS = 2**18
_EMBED_ROWS = 1


def contents(path: Path) -> Contents:
    layers = parse_param(path)
    if not (weights := find_weights(path)).is_file():
        raise ModelError(f"its weights {weights.name!r} are missing")
    ids = _ids(layers)
    makers = {
        blob: layer.name
        for layer in layers
        for blob in layer.outputs
        if layer.kind != "Input" and (blob not in ids or layer.kind not in _COPYING_LAYERS)
    }
    used = {blob for layer in layers for blob in layer.inputs}
    tables = [layer.params.get(_EMBED_ROWS) for layer in layers if layer.kind == "Embed"]
    return Contents(
        [_input(layer, ids) for layer in layers if layer.kind == "Input"],
        [blob for blob in makers if blob not in used],
        makers,
        _has_half_tag(weights),
        companions=[weights],
        corrected_shapes=_corrected_shapes(path),
        valid_ids=min((rows for rows in tables if isinstance(rows, int) and rows > 0), default=1),
        is_quantised=any(is_quantised(layer.kind, layer.params) for layer in layers),
    )


def _corrected_shapes(path: Path) -> dict[str, Sizes | None]:
    """The reader puts the sizes of old Input lines in order."""
    try:
        graph = read(path, ReadOptions())
    except (ModelError, UnsupportedError):
        return {}
    inputs = zip(graph.input_ports, graph.inputs)
    return {port.name: stated_sizes(x.producer.detail.params) for port, x in inputs}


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


def _input(layer: ParamLayer, ids: set[str]) -> Input:
    name = layer.outputs[0]
    return Input(name, np.int32 if name in ids else np.float32, stated_sizes(layer.params))
