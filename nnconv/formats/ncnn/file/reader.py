"""ncnn as a source: one node for each layer, with its arrays as its last operands."""

from __future__ import annotations

from pathlib import Path

from nnconv.errors import ModelError
from nnconv.formats.ncnn.file.param import ParamLayer, parse_param
from nnconv.formats.ncnn.file.paths import find_weights
from nnconv.formats.ncnn.file.vocabulary import FEATURE_MASK, Param, layer_op
from nnconv.formats.ncnn.file.weights import Arrays, about, read_arrays
from nnconv.ir import UNKNOWN, Graph, Label, ModelInfo, Origin, Port, Value


def read_graph(path: Path) -> Graph:
    layers, weights_path = parse_param(path), find_weights(path)
    graph = Graph(ModelInfo(str(path), "ncnn"))
    graph.info.companions, graph.info.is_resizable = [weights_path], True
    graph.info.source_layers = len(layers)
    blobs: dict[str, Value] = {}
    for position, (layer, arrays) in enumerate(zip(layers, read_arrays(weights_path, layers))):
        for name, value in zip(layer.outputs, _add_layer(graph, layer, arrays, position, blobs)):
            if name in blobs:
                raise ModelError(f"{about(layer)} makes the blob {name!r}, which exists already")
            blobs[name] = value

    declared = {name: x for x in layers if x.kind == "Input" for name in x.outputs}
    taken = {*declared, *[name for layer in layers for name in layer.inputs]}
    ports = [Port(name, name, has_batch=True) for name in blobs if name not in taken]
    if not ports:
        raise ModelError("the model has no outputs")
    graph.set_outputs([blobs[port.name] for port in ports], ports)
    for name, layer in declared.items():
        blobs[name].producer.detail = layer.params
    return graph


def _upgraded(layer: ParamLayer) -> dict[int, Param]:
    """A Reduction without 5=1 is from when its axes counted the batch. Today's ncnn rejects it."""
    axes = layer.params.get(3)
    if layer.kind != "Reduction" or layer.params.get(5) or not isinstance(axes, list) or 0 in axes:
        return layer.params
    return layer.params | {3: [axis - 1 if axis > 0 else axis for axis in axes], 5: 1}


def _add_layer(
    graph: Graph, layer: ParamLayer, arrays: Arrays, position: int, blobs: dict[str, Value]
) -> list[Value]:
    if missing := [name for name in layer.inputs if name not in blobs]:
        raise ModelError(f"{about(layer)} reads {missing[0]!r}, which nothing before it makes")
    if not layer.outputs:
        raise ModelError(f"{about(layer)} has no outputs")
    origins = (Origin(position, layer.name, layer.kind),)
    operands = [blobs[name] for name in layer.inputs]
    if layer.kind == "Input":
        if operands:
            raise ModelError(f"{about(layer)} is an input, but reads {layer.inputs[0]!r}")
        ports = [Port(name, name, has_batch=True) for name in layer.outputs]
        return [graph.add_input(port, UNKNOWN, origins) for port in ports]
    if layer.kind == "Split" and len(operands) == 1 and not layer.params.get(FEATURE_MASK):
        return operands * len(layer.outputs)
    for role, array in arrays.items():
        operands.append(graph.add_constant(array.tensor))
        operands[-1].label = Label(f"{layer.name}.{role}")
    attrs = {"params": _upgraded(layer), "arrays": tuple(arrays)}
    types = [UNKNOWN] * len(layer.outputs)
    node = graph.add(layer_op(layer.kind), operands, attrs, types, origins, tuple(arrays.values()))
    for name, value in zip(layer.outputs, node.outputs):
        value.label = Label(name)
    return list(node.outputs)
