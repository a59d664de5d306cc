"""Parses a model's JSON into layers and the calls between them, in one form for all of Keras."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.keras.model import keras1, sequential
from nnconv.formats.keras.model.encodings import Ref, decode, with_lists
from nnconv.formats.keras.model.network import Call, map_leaves
from nnconv.formats.keras.model.output_order import with_true_order
from nnconv.formats.keras.model.specs import LayerSpec
from nnconv.formats.keras.model.vocabularies import LOOKUP_KINDS, complete_vocabulary
from nnconv.limits import MAX_NESTING

_MODEL_KINDS = ("Sequential", "Functional", "Model")
_INPUT_NAMES = ("inputs", "sequences")


def generation_of(version: object) -> int | None:
    """Only Keras Core, the preview of Keras 3, wrote a version below 1."""
    major = str(version).partition(".")[0]
    return {"0": 3, "1": 1, "2": 2, "3": 3}.get(major)


def parse_architecture(
    text: str | bytes, version: object = None, layer_names: Collection[str] = ()
) -> LayerSpec:
    """The container may say which Keras wrote the text, and list the outer model's true layers."""
    entry = decode(text)
    version = entry.get("keras_version", version)
    if "class_name" not in entry and "layers" in entry:  # from get_config(), not to_json()
        kind = "Functional" if "input_layers" in entry else "Sequential"
        entry = {"class_name": kind, "config": entry}
    if "class_name" not in entry or "config" not in entry:
        raise ModelError("its architecture is JSON, but not that of a Keras model")
    generation = generation_of(version) or _generation_by_content(entry)
    model = _parse(entry, generation, 0, frozenset(layer_names))
    model.version = version
    if not model.layers:
        raise ModelError(
            f"its architecture ({model.kind}) lists no layers. A subclassed model is Python code; "
            "rebuild it with the functional API"
        )
    if model.generation == 1 and re.fullmatch(r"None|1\.0\.[0-6]", str(version)):
        _refuse_early_batch_norms(model)
    return model


def _refuse_early_batch_norms(layer: LayerSpec) -> None:
    if layer.kind == "BatchNormalization":
        raise UnsupportedError(
            f"layer {layer.name!r} (BatchNormalization): the earliest Keras stored a standard "
            "deviation where later ones store a variance, and the file does not tell which; if "
            'Keras 1.1 or later trained it, add "keras_version": "1.1.0" to the architecture'
        )
    for inner in layer.layers:
        _refuse_early_batch_norms(inner)


def _generation_by_content(model: dict[str, Any]) -> int:
    entries = [model]
    for entry in entries:
        config = entry["config"]
        if isinstance(config, list):
            entries += config
            continue
        entries += config.get("layers", ())
        if "batch_shape" in config or any("args" in n for n in entry.get("inbound_nodes", ())):
            return 3
        if not keras1.TELLTALE_KEYS.isdisjoint(config):
            return 1
    return 2


def _is_model(entry: dict[str, Any]) -> bool:
    config = entry["config"]
    return entry["class_name"] in _MODEL_KINDS or ("input_layers" in config and "layers" in config)


def _is_operation(layer: LayerSpec, layer_names: Collection[str]) -> bool:
    """Keras 3's operations share names with layers, and an .h5 file does not give the module."""
    if layer.module:
        return bool(re.match(r"keras(_core)?(\.src)?\.ops", layer.module))
    if layer.kind in ("Discretization", "Pipeline"):  # layers that do not store `trainable`
        return False
    # Some releases omit the name of an operation that has options, as custom layers may.
    is_like_one = layer.name not in layer_names if layer_names else "name" in layer.config
    return bool(layer.calls) and is_like_one and "trainable" not in layer.config


def _parse(
    entry: dict[str, Any], generation: int, depth: int, layer_names: Collection[str] = ()
) -> LayerSpec:
    if depth > MAX_NESTING:
        raise ModelError(f"its models are nested more than {MAX_NESTING} deep")
    kind, config = str(entry["class_name"]), entry["config"]
    if isinstance(config, list):
        config = {"layers": config}
    name = str(entry.get("name") or config.get("name") or kind.lower())
    layer = LayerSpec(kind, name, config, generation)
    layer.module = entry.get("module") and str(entry["module"])
    layer.shared_id = entry.get("shared_object_id") and str(entry["shared_object_id"])
    layer.calls = [_parse_call(call) for call in entry.get("inbound_nodes", ())]
    if isinstance(build_config := entry.get("build_config"), dict):
        layer.built_shape = build_config.get("input_shape")
    if kind == "Sequential":
        _parse_sequential(layer, depth)
    elif _is_model(entry):
        listed = () if depth else layer_names
        layer.layers = [_parse(inner, generation, depth + 1, listed) for inner in config["layers"]]
        layer.inputs = _with_refs(with_lists(config["input_layers"]))
        layer.outputs = _with_refs(with_lists(config["output_layers"]))
        if generation == 3:
            layer.outputs = _counted_from_zero(layer.outputs, layer.layers)
            layer.outputs = with_true_order(layer)
    elif kind == "TimeDistributed" and _is_model(config["layer"]):
        _distribute(layer, _parse(config["layer"], generation, depth + 1))
    elif generation == 3 and _is_operation(layer, layer_names):
        layer.kind, layer.config = "Operation", {**config, "class": kind}
    elif kind == "Merge":
        layer.kind, layer.config = keras1.modernise_merge(config)
    elif generation == 1:
        layer.kind, layer.config = keras1.modernise(kind, config)
    else:
        layer.config = {
            key: with_lists(value) if type(value) in (tuple, list, dict) else value
            for key, value in config.items()
        }
    if layer.kind in LOOKUP_KINDS:
        complete_vocabulary(layer, None)
    if len({inner.name for inner in layer.layers}) != len(layer.layers):
        raise ModelError(f"model {name!r} has two layers of the same name")
    return layer


def _counted_from_zero(outputs: Any, layers: list[LayerSpec]) -> Any:
    """Keras 3 counts the calls of a nested Functional from 1, but only in a model's outputs."""
    nested = {layer.name for layer in layers if "output_layers" in layer.config}

    def recount(ref: Ref) -> Ref:
        return ref._replace(call=ref.call - 1) if ref.layer in nested and ref.call > 0 else ref

    return map_leaves(outputs, Ref, recount)


def _distribute(wrapper: LayerSpec, model: LayerSpec) -> None:
    """Run a model on every time step at once, as one large batch."""
    fold, unfold = (
        LayerSpec(kind, f"{model.name}/{kind}", {}, wrapper.generation)
        for kind in ("TimeToBatch", "BatchToTime")
    )
    sequential.become_chain(wrapper, [fold, model, unfold])
    unfold.calls[0].args.append(wrapper.inputs)


def _parse_sequential(model: LayerSpec, depth: int) -> None:
    entries = model.config["layers"]
    layers = [_parse(inner, model.generation, depth + 1) for inner in entries]
    for index, layer in enumerate(layers):
        if isinstance(entries[index]["config"], list):  # old Sequentials store no name
            layer.name = f"sequential_{index}"
    if layers and entries[0]["class_name"] == "Merge":
        branches = [_parse(e, model.generation, depth + 1) for e in entries[0]["config"]["layers"]]
        sequential.connect_branches(model, branches, layers)
    else:
        shape = model.config.get("build_input_shape") or model.built_shape
        sequential.connect(model, layers, shape)


def _is_ref(item: list[Any]) -> bool:
    return (
        len(item) in (3, 4)
        and isinstance(item[0], str)
        and type(item[1]) is int
        and (type(item[2]) is int or item[0] == "_CONSTANT_VALUE")
    )


def _with_refs(item: Any, kwargs: dict[str, Any] | None = None) -> Any:
    """Keras 2 repeats a call's keyword arguments on each of its tensors; they go to `kwargs`."""
    if type(item) in (list, tuple):
        if not _is_ref(item):
            return type(item)(_with_refs(inner, kwargs) for inner in item)
        if kwargs is not None and len(item) == 4:
            kwargs.update({key: _with_refs(value) for key, value in (item[3] or {}).items()})
        return item[2] if item[0] == "_CONSTANT_VALUE" else Ref(*item[:3])
    if isinstance(item, dict):
        return {key: _with_refs(value, kwargs) for key, value in item.items()}
    return item


def _parse_call(call: Any) -> Call:
    if isinstance(call, dict) and call.keys() == {"args", "kwargs"}:
        args, named = list(call["args"]), dict(call["kwargs"])
        return Call(args or [named.pop(key) for key in _INPUT_NAMES if key in named], named)
    kwargs: dict[str, Any] = {}
    inputs = _with_refs(call, kwargs)
    is_wrapped = isinstance(call, list) and len(call) == 1
    return Call([inputs[0] if is_wrapped else inputs], kwargs)
