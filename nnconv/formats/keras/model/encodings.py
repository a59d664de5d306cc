"""Reads Keras's JSON, turning the values that it encodes as dicts back into plain Python."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nnconv.formats.keras.model.registry import LAYER_RULES

_KERAS_PACKAGES = ("keras", "tf_keras", "keras_core", "tensorflow")
_KNOWN_CUSTOM_KINDS = ("BilinearUpsampling",)


class Ref(NamedTuple):
    """Output `tensor` of call `call` of a layer."""

    layer: str
    call: int
    tensor: int


class ShapedRef(Ref):
    """Keras 3 stores a tensor's shape wherever a layer is called on it."""

    shape: Any = None


def decode(text: str | bytes) -> Any:
    return json.loads(text, object_hook=_decode_object)


def with_lists(item: Any) -> Any:
    """Only some containers mark a config's tuples, so rules get lists from all of them."""
    kind = type(item)
    if kind is dict:
        return {key: with_lists(value) for key, value in item.items()}
    if kind is list or kind is tuple:
        return [with_lists(inner) for inner in item]
    return item


def _reference(entry: dict[str, Any]) -> Ref:
    layer, call, tensor = entry["config"]["keras_history"]
    ref = ShapedRef(str(layer), int(call), int(tensor))
    ref.shape = entry["config"].get("shape")
    return ref


def _items(entry: dict[str, Any]) -> Any:
    items = entry["items"] if "items" in entry else entry["config"]
    return items["value"] if isinstance(items, dict) else items


def _array(entry: dict[str, Any]) -> Any:
    dtype = str(entry["config"]["dtype"])
    if dtype != "bool" and "int" not in dtype and "float" not in dtype:
        return entry
    with np.errstate(over="ignore"):
        return np.array(entry["config"]["value"], "float32" if "float" in dtype else dtype)


_DECODERS: dict[str, Callable[[dict[str, Any]], Any]] = {
    "__keras_tensor__": _reference,
    "__tuple__": lambda entry: tuple(_items(entry)),
    "TensorShape": _items,
    "__slice__": lambda entry: slice(*map(entry["config"].get, ("start", "stop", "step"))),
    "__ellipsis__": lambda entry: ...,
    "__tensor__": _array,
    "__numpy__": _array,
}


def _decode_object(entry: dict[str, Any]) -> Any:
    kind = entry.get("class_name")
    if type(kind) is not str:
        is_array = entry.get("type") == "ndarray" and "value" in entry
        return entry["value"] if is_array else entry
    if kind in _DECODERS:
        return _DECODERS[kind](entry)
    if kind == "GroupQueryAttention":  # its exported name; its weights go by that of its class
        kind = entry["class_name"] = "GroupedQueryAttention"
    if "module" in entry and _is_namesake(kind, entry["module"]):
        # This is how .h5 files name a registered class, and what a plug-in's rule is named.
        registered = str(entry.get("registered_name"))
        entry["class_name"] = registered if ">" in registered else f"Custom>{kind}"
    return entry


def _is_namesake(kind: str, module: object) -> bool:
    """Whether this is the user's own class, with the name of one of Keras's."""
    if str(module).partition(".")[0] in _KERAS_PACKAGES or kind in _KNOWN_CUSTOM_KINDS:
        return False
    LAYER_RULES.load_rare_rules()
    rule = LAYER_RULES.get(kind)
    return rule is not None and rule.function.__module__.startswith("nnconv.formats.")
