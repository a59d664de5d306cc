"""Flattens nested models and shared layers into one graph with a node for each call of a layer."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.keras.aliases import keras2ncnn_name
from nnconv.formats.keras.architecture import Call, LayerSpec
from nnconv.formats.keras.encodings import Ref
from nnconv.formats.naming import Names
from nnconv.ir import FLOAT32, UNKNOWN, Graph, Label, ModelInfo, Op, Origin, Port, Type, Value
from nnconv.ir.sizes import free


class Operand(NamedTuple):
    """Stands for one of a node's operands in the arguments of its call."""

    position: int


class LayerCall(NamedTuple):
    """The `detail` of a Keras node. Its operands are the call's tensors, then the weights."""

    call: Call
    roles: tuple[str, ...]
    generation: int
    module: str | None = None
    """Where the class is defined, if the file says."""


@cache
def layer_op(kind: str) -> Op:
    return Op(kind, "keras")


def map_leaves(item: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """Nested arguments with every `kind` of leaf changed."""
    if isinstance(item, kind):
        return change(item)
    if isinstance(item, list):
        return [map_leaves(inner, kind, change) for inner in item]
    if type(item) is tuple:
        return tuple(map_leaves(list(item), kind, change))
    if isinstance(item, slice):
        return slice(*map_leaves([item.start, item.stop, item.step], kind, change))
    if isinstance(item, dict):
        return {key: map_leaves(inner, kind, change) for key, inner in item.items()}
    return item


def flatten(item: Any, kind: type) -> Iterator[Any]:
    """The leaves of one kind in Keras's order, which takes dicts by sorted key."""
    if isinstance(item, kind):
        yield item
    elif isinstance(item, dict):
        yield from flatten([item[key] for key in sorted(item)], kind)
    elif isinstance(item, slice):
        yield from flatten([item.start, item.stop, item.step], kind)
    elif isinstance(item, list | tuple):
        for inner in item:
            yield from flatten(inner, kind)


def build_graph(model: LayerSpec, info: ModelInfo) -> Graph:
    graph = Graph(info)
    flattener = _Flattener(graph)
    by_name = {layer.name: layer for layer in model.layers}
    inputs = []
    for ref in flatten(model.inputs, Ref):
        if ref.layer not in by_name:
            raise ModelError(f"its input {ref.layer!r} is not one of its layers")
        inputs.append(flattener.add_input(by_name[ref.layer]))
    outputs = flattener.run_model(model, inputs, "", {})
    if not outputs:
        raise ModelError("the model has no outputs")
    names = Names()
    ports = []
    for ref, value in zip(flatten(model.outputs, Ref), outputs):
        name = names.claim(ref.layer)
        aliases = {"keras2ncnn": keras2ncnn_name(value)}
        ports.append(Port(name, name, has_batch=True, aliases=aliases))
    graph.set_outputs(outputs, ports)
    return graph


class _Flattener:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.names = Names()
        self.weights: dict[LayerSpec, list[Value]] = {}

    def _origin(self, name: str, kind: str) -> Origin:
        self.graph.info.source_layers += 1
        return Origin(self.graph.info.source_layers, self.names.claim(name), kind)

    def add_input(self, layer: LayerSpec) -> Value:
        name, config = layer.name, layer.config
        sizes = config.get("batch_input_shape") or config.get("batch_shape")
        if config.get("sparse") or config.get("ragged"):
            raise UnsupportedError(f"input {name!r} is sparse or ragged")
        shape = None
        if sizes is not None:
            if not isinstance(sizes, list) or not all(n is None or _is_size(n) for n in sizes):
                raise ModelError(f"input {name!r} has the impossible shape {sizes}")
            shape = tuple(
                free(f"{name}_{axis}" if axis else "batch") if size is None else size
                for axis, size in enumerate(sizes)
            )
        port = Port(name, name, has_batch=True, aliases={"keras2ncnn": f"{name}_blob"})
        type = Type(_input_dtype(name, config.get("dtype")), shape)
        return self.graph.add_input(port, type, (self._origin(name, layer.kind),))

    def run_model(
        self, model: LayerSpec, inputs: list[Value], prefix: str, kwargs: dict[str, Any]
    ) -> list[Value]:
        input_refs = list(flatten(model.inputs, Ref))
        if len(input_refs) != len(inputs):
            raise ModelError(
                f"model {model.name!r} takes {len(input_refs)} inputs, not {len(inputs)}"
            )
        values = dict(zip(input_refs, inputs))
        calls = [
            (layer, index, call, list(flatten(call, Ref)))
            for layer in model.layers
            for index, call in enumerate(layer.calls)
        ]
        output_refs = list(flatten(model.outputs, Ref))
        output_counts: Counter[str] = Counter()
        first_calls: dict[str, int] = {}
        for ref in [*output_refs, *(ref for *_, refs in calls for ref in refs)]:
            output_counts[ref.layer] = max(output_counts[ref.layer], min(ref.tensor, 2**12) + 1)
            first_calls[ref.layer] = min(first_calls.get(ref.layer, 1), ref.call)

        ready = deque(calls)
        waiting: dict[Ref, list[Any]] = {}
        while ready:
            entry = layer, index, call, refs = ready.popleft()
            if missing := next((ref for ref in refs if ref not in values), None):
                waiting.setdefault(missing, []).append(entry)
                continue
            if kwargs:
                call = Call(call.args, call.kwargs | kwargs)
            if layer.layers:
                # Building a nested model usually counts as its call 0, which is not stored.
                index += first_calls.get(layer.name, 0)
                results = self._run_nested(layer, call, values, prefix)
            else:
                results = self._add_call(layer, call, values, prefix, output_counts[layer.name])
            for tensor, value in enumerate(results):
                values[made := Ref(layer.name, index, tensor)] = value
                ready.extendleft(reversed(waiting.pop(made, [])))

        for ref in output_refs:
            if ref not in values:
                lost = next(iter(waiting), ref)
                raise ModelError(
                    f"model {model.name!r} uses layer {lost.layer!r}, which is missing or cyclic"
                )
        return [values[ref] for ref in output_refs]

    def _run_nested(
        self, model: LayerSpec, call: Call, values: dict[Ref, Value], prefix: str
    ) -> list[Value]:
        kwargs = {"training": True} if call.kwargs.get("training") else {}
        if others := [key for key, value in call.kwargs.items() if any(flatten(value, Ref))]:
            raise UnsupportedError(f"model {model.name!r} is called with {', '.join(others)}")
        given = call.args
        if len(given) == 1 and isinstance(given[0], dict):
            is_keyed = isinstance(model.inputs, dict)
            keys = (
                sorted(model.inputs) if is_keyed else [r.layer for r in flatten(model.inputs, Ref)]
            )
            if given[0].keys() >= set(keys):  # Keras then goes by name, not by order
                given = [given[0][key] for key in keys]
        inputs = [values[ref] for ref in flatten(given, Ref)]
        return self.run_model(model, inputs, f"{prefix}{model.name}/", kwargs)

    def _add_call(
        self, layer: LayerSpec, call: Call, values: dict[Ref, Value], prefix: str, outputs: int
    ) -> list[Value]:
        origin = self._origin(prefix + layer.name, layer.kind)
        operands: list[Value] = []

        def as_operand(ref: Ref) -> Operand:
            operands.append(values[ref])
            return Operand(len(operands) - 1)

        call = Call(
            map_leaves(call.args, Ref, as_operand), map_leaves(call.kwargs, Ref, as_operand)
        )
        if layer not in self.weights:
            self.weights[layer] = [self.graph.add_constant(w) for w in layer.weights.values()]
            for role, weight in zip(layer.weights, self.weights[layer]):
                weight.label = Label(f"{origin.name}/{role}")
        node = self.graph.add(
            layer_op(layer.kind),
            operands + self.weights[layer],
            layer.config,
            [UNKNOWN] * max(outputs, 1),
            (origin,),
            LayerCall(call, tuple(layer.weights), layer.generation, layer.module),
        )
        for index, value in enumerate(node.outputs):
            value.label = Label(f"{origin.name}:{index}" if index else origin.name)
        return list(node.outputs)


def _is_size(size: object) -> bool:
    return type(size) is int and 0 < size < 2**31


def _input_dtype(name: str, dtype: object) -> np.dtype[Any]:
    """Models compute in float32 whatever their policy."""
    if dtype in ("bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))):
        return np.dtype(str(dtype))
    if isinstance(dtype, str) and "float" not in dtype:
        raise UnsupportedError(f"input {name!r} holds {dtype}, not numbers")
    return FLOAT32
