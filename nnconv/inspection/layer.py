"""One layer as its file has it."""

from __future__ import annotations

from typing import Any, NamedTuple

from nnconv.errors import OptionError, about, did_you_mean
from nnconv.inspection.summary import layer_nodes, weights_of
from nnconv.ir import Graph


class LayerContents(NamedTuple):
    name: str
    kind: str
    attributes: dict[Any, Any]
    weights: dict[str, Any]
    """NumPy arrays, in the source's layout."""


def read_layer(graph: Graph, name: str) -> LayerContents:
    nodes = {node.name: node for node in reversed(layer_nodes(graph))}
    with about(graph.info.name):
        if name not in nodes:
            raise OptionError(f"it has no layer {name!r}.{did_you_mean(name, nodes)}")
        node = nodes[name]
        weights = {key: v.producer.attrs["value"].numpy() for key, v in weights_of(node).items()}
    return LayerContents(name, node.origins[0].kind, dict(node.attrs), weights)
