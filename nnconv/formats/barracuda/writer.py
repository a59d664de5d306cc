"""Serialises a lowered graph as version 16, or as 20 for half-precision weights."""

from __future__ import annotations

import re
from pathlib import Path

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.barracuda.codes import LONG_AXES, has_short_axis
from nnconv.formats.barracuda.file import Fields, Ints, Layer, Memory, Model, encode
from nnconv.formats.interface import WriteOptions
from nnconv.formats.naming import Names, name_values
from nnconv.formats.staging import StagedFiles
from nnconv.ir import Graph, Node, Value
from nnconv.ir.sizes import is_fixed
from nnconv.tensor import write_chunks

_MAX_WEIGHT_BYTES = 2**31 - 1
_BATCH_AXIS = -4


def write(graph: Graph, path: Path, files: StagedFiles, options: WriteOptions) -> None:
    names = name_values(graph, lambda name: re.sub(r"[^ -~]", "_", name) or "_")
    staged = files.stage(path)
    if options.fp16:
        if not write_chunks(staged, encode(_model(graph, names, 20))):
            return graph.info.note(
                "the model needs Barracuda 2.3 or later, for half-precision weights"
            )
        graph.info.note("some weights exceed float16, so the whole model stays float32")
    write_chunks(staged, encode(_model(graph, names, 16)))
    return None


def _model(graph: Graph, names: dict[Value, str], version: int) -> Model:
    nodes = [node for node in graph if node.op is not ops.Input and node.op is not ops.Output]
    elements = sum(tensor.size for node in nodes for tensor in node.attrs["datasets"])
    if elements * (2 if version == 20 else 4) > _MAX_WEIGHT_BYTES:
        raise UnsupportedError("Barracuda cannot load more than 2 GiB of weights")
    inputs = {port.source_name: value for port, value in zip(graph.input_ports, graph.inputs)}
    memories, outputs = [], []
    for port, value in zip(graph.output_ports, graph.outputs):
        if port.feeds in inputs:
            state = inputs.pop(port.feeds)
            memories.append(Memory(_sizes(state, free=1), names[state], names[value]))
        else:
            outputs.append(names[value])
    taken = Names()
    for name in names.values():
        taken.claim(name)
    layers = [_layer(node, names, taken, version) for node in nodes]
    described = [(names[value], _sizes(value, free=-1)) for value in inputs.values()]
    return Model(version, described, outputs, memories, layers, {})


def _sizes(value: Value, free: int) -> Ints:
    return tuple(size if is_fixed(size) else free for size in value.shape)


def _layer(node: Node, names: dict[Value, str], taken: Names, version: int) -> Layer:
    kind, name, attrs = node.op.name, names[node.output], dict(node.attrs)
    tensors = attrs.pop("datasets")
    if attrs["axis"] == _BATCH_AXIS:  # the only one with no negative spelling
        attrs["axis"] = 0 if has_short_axis(kind, version) else LONG_AXES[0]
    datasets = [
        (name if kind == "Load" else taken.claim(f"{name}/{i}"), t) for i, t in enumerate(tensors)
    ]
    return Layer(name, kind, Fields(**attrs), [names[value] for value in node.inputs], datasets)
