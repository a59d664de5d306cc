"""Barracuda as a source: one node for each layer."""

from __future__ import annotations

from pathlib import Path

from nnconv.errors import ModelError
from nnconv.formats.barracuda.file.codes import LONG_AXES, layer_op
from nnconv.formats.barracuda.file.records import Ints, LayerRecord, ModelRecord, parse
from nnconv.formats.interface import ReadOptions
from nnconv.ir import FLOAT32, UNKNOWN, Graph, Label, ModelInfo, Origin, Port, Type, Value
from nnconv.sizes import free
from nnconv.tensor import MappedFile, Tensor

# Apps read these by name, although no layer uses them.
_SETTINGS = ("version_number", "memory_size", "is_continuous_control", "action_output_shape")
_SETTING_ENDINGS = ("_output_shape", "_version")


def _four_axes(sizes: Ints) -> Ints:
    """N, H, W and C, if the shape has no others. Layers refuse a tensor that has."""
    if len(sizes) == 8 and all(size == 1 for i, size in enumerate(sizes) if i not in LONG_AXES):
        return tuple(sizes[axis] for axis in LONG_AXES)
    return (*sizes[:1], *[1] * (4 - len(sizes)), *sizes[1:])


def read(path: Path, options: ReadOptions) -> Graph:
    model = parse(MappedFile(path))
    graph = Graph(ModelInfo(str(path), "barracuda"))
    graph.info.metadata = {**model.metadata, "version": model.version}
    values: dict[str, Value] = {}
    for name, sizes in _inputs(model).items():
        values[name] = _add_input(graph, name, sizes)
    for position, layer in enumerate(model.layers, 1):
        if layer.kind != "Load" or layer.fields.activation != "None":
            values[layer.name] = _add_layer(graph, layer, position, values, model.version)
            continue
        for name, tensor in layer.datasets:
            key = name if len(layer.datasets) > 1 else layer.name
            values[key] = _constant(graph, key, tensor)
    graph.info.source_layers = len(graph.inputs) + len(model.layers)
    _set_outputs(graph, model, values)
    return graph


def _inputs(model: ModelRecord) -> dict[str, Ints]:
    """A memory's shape is that of one sample's state, so it follows a free batch size."""
    inputs = {name: _four_axes(sizes) for name, sizes in model.inputs}
    has_free_batch = any(sizes[0] <= 0 for sizes in inputs.values())
    for memory in model.memories:
        batch, *others = _four_axes(memory.shape)
        inputs.setdefault(memory.input, (-1 if has_free_batch and batch == 1 else batch, *others))
    for name, sizes in inputs.items():
        if not name or len(sizes) > 8:
            raise ModelError(f"its input {name!r} lacks a name or has more than eight axes")
    return inputs


def _add_input(graph: Graph, name: str, sizes: Ints) -> Value:
    shape = tuple(
        size if size > 0 else free(f"{name}_{axis}" if axis else "batch")
        for axis, size in enumerate(sizes)
    )
    port = Port(name, name, has_batch=True)
    return graph.add_input(port, Type(FLOAT32, shape), (Origin(0, name, "Input"),))


def _constant(graph: Graph, name: str, tensor: Tensor) -> Value:
    value = graph.add_constant(tensor.reshape(*_four_axes(tensor.shape)))
    value.label = Label(name)
    return value


def _add_layer(
    graph: Graph, layer: LayerRecord, position: int, values: dict[str, Value], version: int
) -> Value:
    if missing := [name for name in layer.inputs if name not in values]:
        raise ModelError(
            f"layer {layer.name!r} ({layer.kind}) reads {missing[0]!r}, "
            "which nothing before it makes"
        )
    operands = [values[name] for name in layer.inputs]
    operands += [_constant(graph, name, tensor) for name, tensor in layer.datasets]
    origins = (Origin(position, layer.name, layer.kind),)
    attrs = layer.fields._asdict()
    value = graph.add(layer_op(layer.kind), operands, attrs, [UNKNOWN], origins, version).output
    value.label = Label(layer.name)
    return value


def _set_outputs(graph: Graph, model: ModelRecord, values: dict[str, Value]) -> None:
    states = {memory.output: memory.input for memory in model.memories}
    settings = [
        name
        for name, value in values.items()
        if value.const is not None and (name in _SETTINGS or name.endswith(_SETTING_ENDINGS))
    ]
    declared = dict.fromkeys([*model.outputs, *states])
    if not declared:
        raise ModelError("the model has no outputs")
    if missing := [name for name in declared if not name or name not in values]:
        raise ModelError(f"no layer makes its output {missing[0]!r}")
    ports = [Port(name, name, has_batch=True, feeds=states.get(name)) for name in declared]
    ports += [Port(name, name, is_setting=True) for name in settings if name not in declared]
    graph.set_outputs([values[port.name] for port in ports], ports)
