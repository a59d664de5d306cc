"""Lowers the layers that a .param source keeps as they are."""

from __future__ import annotations

from collections.abc import Sequence

from nnconv.formats.ncnn.file.vocabulary import EXPRESSION_IDS
from nnconv.formats.ncnn.lower.expressions import with_comma
from nnconv.formats.ncnn.lower.net import Net
from nnconv.formats.ncnn.lower.releases import note_release
from nnconv.ir import FLOAT32, Node, Shape, Type, Value


def blob_shape(value: Value) -> Shape | None:
    """The shape without the batch axis, if it is known."""
    return None if value.type.shape is None else value.type.shape[1:]


def lower_kept(net: Net, node: Node) -> Sequence[Value]:
    inputs = [net.blob(value, blob_shape(value)) for value in node.inputs]
    types = [Type(value.type.dtype or FLOAT32, blob_shape(value)) for value in node.outputs]
    params = node.attrs["params"]
    texts = [key for key in EXPRESSION_IDS.get(node.op.name, ()) if type(params.get(key)) is str]
    params = params | {key: with_comma(params[key]) for key in texts if params[key]}
    attrs = node.attrs | {"params": params}
    layer = net.graph.add(node.op, inputs, attrs, types, node.origins, node)
    note_release(net.graph, layer)
    return net.without_loose_ends(layer.outputs, node)
