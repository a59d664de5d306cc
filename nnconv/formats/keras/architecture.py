"""Parses a model's JSON into layers and the calls between them, in one form for all of Keras."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any, NamedTuple

from nnconv.errors import ModelError
from nnconv.limits import MAX_NESTING

if TYPE_CHECKING:
    from nnconv.tensor import Tensor

_MODEL_KINDS = ("Sequential", "Functional", "Model")


class Ref(NamedTuple):
    """Output `tensor` of call `call` of a layer."""

    layer: str
    call: int
    tensor: int


class Call(NamedTuple):
    """Arguments as nested lists and dicts, with a Ref for each tensor."""

    args: list[Any]
    kwargs: dict[str, Any]


class LayerSpec:
    """A layer, or a model of layers. The container fills in `weights`, by role."""

    def __init__(self, kind: str, name: str, config: dict[str, Any], generation: int) -> None:
        self.kind = kind
        self.name = name
        self.config = config
        self.generation = generation
        self.calls: list[Call] = []
        self.weights: dict[str, Tensor] = {}
        self.layers: list[LayerSpec] = []
        self.inputs: Any = []
        self.outputs: Any = []


def parse_architecture(text: str, generation: int) -> LayerSpec:
    try:
        model = _parse(json.loads(text), generation, depth=0)
    except (ValueError, KeyError, TypeError, IndexError, AttributeError, RecursionError) as error:
        raise ModelError(f"its architecture is malformed ({error!r})") from None
    if not model.layers:
        raise ModelError(
            f"its architecture ({model.kind}) lists no layers. A subclassed model is Python code; "
            "rebuild it with the functional API"
        )
    return model


def _parse(entry: dict[str, Any], generation: int, depth: int) -> LayerSpec:
    if depth > MAX_NESTING:
        raise ModelError(f"its models are nested more than {MAX_NESTING} deep")
    kind, config = str(entry["class_name"]), entry["config"]
    if isinstance(config, list):
        config = {"layers": config}
    name = str(entry.get("name") or config.get("name") or kind.lower())
    layer = LayerSpec(kind, name, config, generation)
    layer.calls = [_parse_call(call) for call in entry.get("inbound_nodes", ())]
    if kind in _MODEL_KINDS or ("input_layers" in config and "layers" in config):
        layer.layers = [_parse(inner, generation, depth + 1) for inner in config["layers"]]
        if kind == "Sequential":
            _chain(layer)
        else:
            layer.inputs = _with_refs(config["input_layers"])
            layer.outputs = _with_refs(config["output_layers"])
        if len({inner.name for inner in layer.layers}) != len(layer.layers):
            raise ModelError(f"model {name!r} has two layers of the same name")
    return layer


def _chain(model: LayerSpec) -> None:
    """Give a Sequential the input layer and the calls that a Functional would have."""
    if not model.layers:
        raise ModelError(f"model {model.name!r} has no layers")
    first = model.layers[0]
    if first.kind != "InputLayer":
        config = {"batch_input_shape": model.config.get("build_input_shape")}
        innermost = first
        while innermost.layers:
            innermost = innermost.layers[0]
        if shape := innermost.config.get("batch_input_shape"):
            config = {"batch_input_shape": shape, "dtype": innermost.config.get("dtype")}
        first = LayerSpec("InputLayer", f"{first.name}_input", config, model.generation)
        model.layers.insert(0, first)
    model.inputs = model.outputs = Ref(first.name, 0, 0)
    for layer in model.layers[1:]:
        layer.calls = [Call([model.outputs], {})]
        model.outputs = Ref(layer.name, 0, 0)


def _is_ref(item: Any) -> bool:
    return (
        isinstance(item, list)
        and len(item) in (3, 4)
        and isinstance(item[0], str)
        and type(item[1]) is int
        and type(item[2]) is int
    )


def _with_refs(item: Any, kwargs: dict[str, Any] | None = None) -> Any:
    """Keras 2 repeats a call's keyword arguments on each of its tensors; they go to `kwargs`."""
    if _is_ref(item):
        if kwargs is not None and len(item) == 4:
            kwargs.update({key: _with_refs(value) for key, value in (item[3] or {}).items()})
        return Ref(*item[:3])
    if isinstance(item, list):
        return [_with_refs(inner, kwargs) for inner in item]
    if isinstance(item, dict):
        if item.get("class_name") == "__keras_tensor__":
            return Ref(*item["config"]["keras_history"])
        return {key: _with_refs(value, kwargs) for key, value in item.items()}
    return item


def _parse_call(call: Any) -> Call:
    if isinstance(call, dict) and call.keys() == {"args", "kwargs"}:
        return Call(_with_refs(call["args"]), _with_refs(call["kwargs"]))
    kwargs: dict[str, Any] = {}
    inputs = _with_refs(call, kwargs)
    return Call([inputs[0] if isinstance(inputs, list) and len(inputs) == 1 else inputs], kwargs)
