"""Gives a Sequential model the inputs and the calls that a Functional would have."""

from __future__ import annotations

from itertools import count
from typing import Any

from nnconv.errors import ModelError
from nnconv.formats.keras.model.encodings import Ref, with_lists
from nnconv.formats.keras.model.network import Call, flatten, map_leaves
from nnconv.formats.keras.model.specs import CONV_LSTM_KINDS, LayerSpec, declared_shape

_WITH_TWO_STATES = ("LSTM", "LSTMCell", "PeepholeLSTMCell", "CuDNNLSTM", *CONV_LSTM_KINDS)


def become_chain(layer: LayerSpec, parts: list[LayerSpec]) -> None:
    """Turn a layer into a model that applies others one after another."""
    connect(layer, [LayerSpec("InputLayer", "input", {}, layer.generation), *parts])


def connect(model: LayerSpec, layers: list[LayerSpec], built_shape: Any = None) -> None:
    if not layers:
        raise ModelError(f"model {model.name!r} has no layers")
    first = layers[0]
    if len(refs := list(flatten(first.inputs, Ref))) > 1:
        names = {ref.layer for ref in refs}
        model.layers = [inner for inner in first.layers if inner.name in names] + layers
        model.inputs = first.inputs
    else:
        start = layers.pop(0) if first.kind == "InputLayer" else _implied_input(first, built_shape)
        model.layers = [start, *layers]
        model.inputs = Ref(start.name, 0, 0)
    model.outputs = _link(model.inputs, layers)


def connect_branches(model: LayerSpec, branches: list[LayerSpec], layers: list[LayerSpec]) -> None:
    """Keras 1's Sequential may start with a Merge of others."""
    model.layers = [inner for branch in branches for inner in branch.layers] + layers
    model.inputs = [branch.inputs for branch in branches]
    model.outputs = _link([branch.outputs for branch in branches], layers)


def _implied_input(first: LayerSpec, built_shape: Any) -> LayerSpec:
    config = {"batch_input_shape": with_lists(built_shape)}
    layer: LayerSpec | None = first
    while layer:
        if shape := declared_shape(layer.config):
            config = {"batch_input_shape": with_lists(shape), "dtype": layer.config.get("dtype")}
            break
        layer = layer.layers[0] if layer.layers else None
    if first.kind == "TextVectorization":
        config["dtype"] = "string"
    return LayerSpec("InputLayer", f"{first.name}_input", config, first.generation)


def _link(tensors: Any, layers: list[LayerSpec]) -> Any:
    """Call each layer on the result of the one before, and return the last result."""
    for layer in layers:
        layer.calls, layer.is_chained = [Call([tensors], {})], True
        tensors = _results(layer)
    return tensors


def _results(layer: LayerSpec) -> Any:
    if layer.layers:
        places = count()
        results = map_leaves(
            _sorted(layer.outputs), Ref, lambda _: Ref(layer.name, 0, next(places))
        )
    else:
        results = [Ref(layer.name, 0, i) for i in range(_output_count(layer.kind, layer.config))]
    return results[0] if type(results) is list and len(results) == 1 else results


def _sorted(outputs: Any) -> Any:
    if isinstance(outputs, dict):
        keys = sorted(outputs) if type(outputs) is dict else outputs
        return type(outputs)({key: _sorted(outputs[key]) for key in keys})
    return list(map(_sorted, outputs)) if type(outputs) is list else outputs


def _output_count(kind: str, config: dict[str, Any]) -> int:
    if kind == "Bidirectional":
        states = _output_count(config["layer"]["class_name"], config["layer"]["config"]) - 1
        return (1 if config.get("merge_mode", "concat") else 2) + 2 * states
    return 1 + _state_count(kind, config) if config.get("return_state") else 1


def _state_count(kind: str, config: dict[str, Any]) -> int:
    if cells := [config["cell"]] if "cell" in config else config.get("cells"):
        return sum(_state_count(cell["class_name"], cell["config"]) for cell in cells)
    return 2 if kind in _WITH_TWO_STATES else 1
