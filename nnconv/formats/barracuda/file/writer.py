"""Serialises a lowered graph as version 16, or as 20 for half-precision weights."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nnconv.errors import UnsupportedError
from nnconv.formats.backend.naming import UniqueNames, name_values
from nnconv.formats.backend.staging import StagedFiles
from nnconv.formats.barracuda.file.codes import LONG_AXES, has_short_axis
from nnconv.formats.barracuda.file.records import (
    Fields,
    Ints,
    LayerRecord,
    Memory,
    ModelRecord,
    encode,
)
from nnconv.formats.barracuda.file.releases import newest_need
from nnconv.formats.interface import WriteOptions
from nnconv.ir import INPUT, OUTPUT, Graph, Node, Value
from nnconv.sizes import is_fixed
from nnconv.tensor import write_chunks

_MAX_WEIGHT_BYTES = 2**31 - 1
_FIRST_CELL = Fields(pad=(0,) * 4, pool=(1,) * 4, stride=(1,) * 4)


def write(graph: Graph, path: Path, files: StagedFiles, options: WriteOptions) -> None:
    names = name_values(graph, lambda name: re.sub(r"[^ -~]", "_", name) or "_")
    nodes = [node for node in graph if node.op is not INPUT and node.op is not OUTPUT]
    staged = files.stage(path)
    is_half = options.fp16 and not any(map(_is_spoilt_by_half, nodes))
    if is_half and write_chunks(staged, encode(_model(graph, nodes, names, 20))):
        is_half = False
    if not is_half:
        write_chunks(staged, encode(_model(graph, nodes, names, 16)))
        if options.fp16:
            graph.info.note("some weights do not fit float16, so the whole model stays float32")
    if need := newest_need(nodes, is_half):
        graph.info.note("the model needs Barracuda {} or later, for {}".format(*need))


def _is_spoilt_by_half(node: Node) -> bool:
    """Indices must stay exact, and a lone number such as an epsilon must not become zero."""
    if node.op.name != "Load":
        return False
    (tensor,), is_whole = node.attrs["datasets"], node.attrs["is_whole"]
    if not is_whole and tensor.size > 1:
        return False
    exact = tensor.numpy()
    with np.errstate(over="ignore"):
        rounded = exact.astype(np.float16)
    return bool(np.any(rounded != exact if is_whole else (rounded == 0) & (exact != 0)))


def _model(graph: Graph, nodes: list[Node], names: dict[Value, str], version: int) -> ModelRecord:
    elements = sum(tensor.size for node in nodes for tensor in node.attrs["datasets"])
    if elements * (2 if version == 20 else 4) > _MAX_WEIGHT_BYTES:
        raise UnsupportedError("Barracuda cannot load more than 2 GiB of weights")
    inputs = {port.source_name: value for port, value in zip(graph.input_ports, graph.inputs)}
    memories, outputs = [], []
    for port, value in zip(graph.output_ports, graph.outputs):
        if port.feeds in inputs:
            state = inputs.pop(port.feeds)
            memories.append(Memory(_sizes(state, free=1), names[state], names[value]))
        elif not port.is_setting:
            outputs.append(names[value])
    taken = UniqueNames(taken=names.values())
    layers = [_layer(node, names, taken, version) for node in nodes]
    if version == 20 and graph.inputs:
        layers = _with_widened_constants(layers, names[graph.inputs[0]], taken)
    described = [(names[value], _sizes(value, free=-1)) for value in inputs.values()]
    return ModelRecord(version, described, outputs, memories, layers, {})


def _sizes(value: Value, free: int) -> Ints:
    return tuple(size if is_fixed(size) else free for size in value.shape)


def _layer(node: Node, names: dict[Value, str], taken: UniqueNames, version: int) -> LayerRecord:
    kind, name, attrs = node.op.name, names[node.output], dict(node.attrs)
    tensors = attrs.pop("datasets")
    del attrs["is_whole"]
    # Gather silently ignores a negative axis, so only a softmax over channels keeps its -1,
    # which is the one form that old and new releases read alike.
    if has_short_axis(kind, 16) or kind == "ArgMax" or attrs["axis"] < -1:
        axis = attrs["axis"] + 4
        attrs["axis"] = axis if has_short_axis(kind, version) else LONG_AXES[axis]
    datasets = [
        (name if kind == "Load" else taken.claim(f"{name}/{i}"), t) for i, t in enumerate(tensors)
    ]
    return LayerRecord(
        name, kind, Fields(**attrs), [names[value] for value in node.inputs], datasets
    )


def _with_widened_constants(
    layers: Sequence[LayerRecord], any_input: str, names: UniqueNames
) -> list[LayerRecord]:
    """Turn the constants of a half-precision file back into float32 as the model runs.

    A Load gives a tensor of the file's weight type. Burst asserts, or misreads the bytes, when a
    layer mixes it with a float32 one, and the reference worker rounds the layer's result to half.
    Where(cell, k, k) is k in the type of `cell`, and the one layer that takes mixed types.
    """
    operands = {name for layer in layers for name in layer.inputs}
    constants = [layer.name for layer in layers if layer.kind == "Load" and layer.name in operands]
    if not constants:
        return list(layers)
    wide = {name: names.claim(f"{name}/float32") for name in constants}
    cell = names.claim(f"{any_input}/first_cell")
    result = [LayerRecord(cell, "StridedSlice", _FIRST_CELL, [any_input], ())]
    for layer in layers:
        name = layer.name
        result.append(layer._replace(inputs=[wide.get(x, x) for x in layer.inputs]))
        if name in wide:
            result.append(LayerRecord(wide[name], "Where", Fields(), [cell, name, name], ()))
    return result
