"""Lowers the layers that a .param source keeps as they are."""

from __future__ import annotations

from collections.abc import Sequence

from nnconv.formats.ncnn.net import Net
from nnconv.ir import FLOAT32, Node, Shape, Type, Value


def blob_shape(value: Value) -> Shape | None:
    """The shape without the batch axis, if it is known."""
    return None if value.type.shape is None else value.type.shape[1:]


def lower_kept(net: Net, node: Node) -> Sequence[Value]:
    net.origins = node.origins
    inputs = [net.blob(value, blob_shape(value)) for value in node.inputs]
    types = [Type(value.type.dtype or FLOAT32, blob_shape(value)) for value in node.outputs]
    blobs = list(net.graph.add(node.op, inputs, node.attrs, types, node.origins).outputs)
    if unused := [blob for blob, value in zip(blobs, node.outputs) if not value.uses]:
        used = next(value.index for value in node.outputs if value.uses)
        blobs[used] = net.noop(blobs[used], *unused)
    return blobs
