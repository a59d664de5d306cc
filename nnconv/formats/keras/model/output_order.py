"""Tells whether a Keras 3 model's outputs were a dict or an OrderedDict, which are saved alike.

Keras numbers those of a dict by sorted key, and the others as they stand. Its list of layers shows
which it did: that runs from the deepest layer to the last, and within one depth in the order that
a walk back from the outputs meets them.
"""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

from nnconv.formats.keras.model.encodings import Ref
from nnconv.formats.keras.model.network import flatten
from nnconv.formats.keras.model.specs import LayerSpec


def with_true_order(model: LayerSpec) -> Any:
    """The model's outputs, with OrderedDicts where it had them."""
    unsorted = _unsorted(model.outputs)
    orders = [list(flatten(outputs, Ref)) for outputs in (model.outputs, unsorted)]
    if orders[0] == orders[1]:
        return model.outputs
    sources = {
        layer.name: [ref.layer for ref in flatten(layer.calls, Ref)] for layer in model.layers
    }
    sorted_fits, unsorted_fits = (_listing(sources, order) == list(sources) for order in orders)
    return unsorted if unsorted_fits and not sorted_fits else model.outputs


def _unsorted(outputs: Any) -> Any:
    if isinstance(outputs, dict):
        return OrderedDict({key: _unsorted(inner) for key, inner in outputs.items()})
    return list(map(_unsorted, outputs)) if type(outputs) is list else outputs


def _listing(sources: dict[str, list[str]], outputs: list[Ref]) -> list[str]:
    """The layers as Keras would list them for outputs in this order."""
    depths = dict.fromkeys(sources, 0)
    for name in reversed(sources):
        for source in sources[name]:
            if source != name:
                depths[source] = max(depths.get(source, 0), depths[name] + 1)
    met: dict[str, None] = {}
    left = [ref.layer for ref in reversed(outputs)]
    while left:
        if (name := left.pop()) in sources and name not in met:
            met[name] = None
            left += reversed(sources[name])
    return sorted(met, key=lambda name: -depths[name])
