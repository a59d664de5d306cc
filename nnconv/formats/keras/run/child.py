"""Runs in the child process, and needs nothing of nnconv."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import numpy as np


def load(path: str, package: str) -> tuple[Any, str]:
    return import_module(package).models.load_model(path, compile=False, safe_mode=True), package


def _keras_results(model: Any, tree: Any, names: list[str]) -> dict[str, Any]:
    """The symbolic results, among `names`, of the model's own layers that are called once."""
    calls: dict[str, list[Any]] = {}
    for nodes in (getattr(model, "_functional", None) or model)._nodes_by_depth.values():
        for node in nodes:
            layer = getattr(node, "operation", None) or node.layer
            calls.setdefault(layer.name, []).append(tree.flatten(node.output_tensors)[0])
    return {name: calls[name][0] for name in names if len(calls.get(name, ())) == 1}


def run(
    loaded: tuple[Any, str], feeds: dict[str, Any], names: list[str], inner: bool = False
) -> dict[str, Any]:
    """Inputs and outputs are in the order in which Keras flattens them."""
    model, package = loaded
    keras = import_module(package)
    tree = keras.tree if package == "keras" else import_module("tensorflow").nest
    convert = keras.ops.convert_to_tensor if package == "keras" else keras.backend.constant
    to_numpy = keras.ops.convert_to_numpy if package == "keras" else np.asarray
    tensors = [convert(array, dtype=array.dtype.name) for array in feeds.values()]
    inputs = tensors[0] if len(tensors) == 1 else tensors
    if isinstance(structure := getattr(model, "input", None), dict):
        inputs = tree.pack_sequence_as(structure, tensors)
    if inner:
        results = _keras_results(model, tree, names)
        model, names = keras.Model(model.inputs, list(results.values())), list(results)
        inputs = tensors
    outputs = tree.flatten(model(inputs, training=False))
    return dict(zip(names, map(to_numpy, outputs), strict=True))
