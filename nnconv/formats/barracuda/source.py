"""Barracuda as a source: one node for each layer."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.barracuda.codes import LONG_AXES
from nnconv.formats.barracuda.file import Ints, Layer, Model, parse
from nnconv.formats.barracuda.lifting import lift
from nnconv.formats.interface import ReadOptions
from nnconv.ir import FLOAT32, UNKNOWN, Graph, Label, ModelInfo, Op, Origin, Port, Type, Value
from nnconv.ir.sizes import free
from nnconv.tensor import MappedFile, Tensor

__all__ = ["lift", "read"]

# Apps read these by name, although no layer uses them.
_SETTINGS = ("version_number", "memory_size", "is_continuous_control", "action_output_shape")
_SETTING_ENDINGS = ("_output_shape", "_version")


@cache
def layer_op(kind: str) -> Op:
    return Op(kind, "barracuda")


def four_axes(sizes: Ints) -> Ints:
    """N, H, W, C from a list of any length that the format allows."""
    if len(sizes) == 8 and all(size == 1 for i, size in enumerate(sizes) if i not in LONG_AXES):
        return tuple(sizes[axis] for axis in LONG_AXES)
    if not 0 < len(sizes) <= 4:
        raise UnsupportedError(f"the shape {list(sizes)} has more axes than N, H, W and C")
    return (sizes[0], *[1] * (4 - len(sizes)), *sizes[1:])


def read(path: Path, options: ReadOptions) -> Graph:
    model = parse(MappedFile(path))
    graph = Graph(ModelInfo(str(path), "barracuda"))
    graph.info.metadata = {"version": model.version, **model.metadata}
    values: dict[str, Value] = {}
    for name, sizes in [*model.inputs, *[(m.input, m.shape) for m in model.memories]]:
        if name not in values:
            values[name] = _add_input(graph, name, four_axes(sizes))
    for position, layer in enumerate(model.layers, 1):
        if layer.kind == "Load":
            names = [name for name, _ in layer.datasets] if layer.datasets[1:] else [layer.name]
            values |= {n: _constant(graph, n, t) for n, (_, t) in zip(names, layer.datasets)}
        else:
            values[layer.name] = _add_layer(graph, layer, position, values, model.version)
    graph.info.source_layers = len(graph.inputs) + len(model.layers)
    _set_outputs(graph, model, values)
    return graph


def _add_input(graph: Graph, name: str, sizes: Ints) -> Value:
    shape = tuple(
        size if size > 0 else free(f"{name}_{axis}" if axis else "batch")
        for axis, size in enumerate(sizes)
    )
    port = Port(name, name, has_batch=True)
    return graph.add_input(port, Type(FLOAT32, shape), (Origin(0, name, "Input"),))


def _constant(graph: Graph, name: str, tensor: Tensor) -> Value:
    value = graph.add_constant(tensor.reshape(*four_axes(tensor.shape)))
    value.label = Label(name)
    return value


def _add_layer(
    graph: Graph, layer: Layer, position: int, values: dict[str, Value], version: int
) -> Value:
    if missing := [name for name in layer.inputs if name not in values]:
        raise ModelError(
            f"layer {layer.name!r} ({layer.kind}) reads {missing[0]!r}, which nothing before it makes"
        )
    operands = [values[name] for name in layer.inputs]
    operands += [_constant(graph, name, tensor) for name, tensor in layer.datasets]
    origins = (Origin(position, layer.name, layer.kind),)
    attrs = layer.fields._asdict()
    value = graph.add(layer_op(layer.kind), operands, attrs, [UNKNOWN], origins, version).output
    value.label = Label(layer.name)
    return value


def _set_outputs(graph: Graph, model: Model, values: dict[str, Value]) -> None:
    states = {memory.output: memory.input for memory in model.memories}
    settings = [
        name
        for name, value in values.items()
        if value.const is not None and (name in _SETTINGS or name.endswith(_SETTING_ENDINGS))
    ]
    names = list(dict.fromkeys([*model.outputs, *states, *settings]))
    if not names:
        raise ModelError("the model has no outputs")
    if missing := [name for name in names if name not in values]:
        raise ModelError(f"no layer makes its output {missing[0]!r}")
    ports = [Port(name, name, has_batch=True, feeds=states.get(name)) for name in names]
    graph.set_outputs([values[name] for name in names], ports)
