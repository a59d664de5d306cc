"""Keeps subgraphs in step with edits of the graph around them."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy

from nnconv.formats.onnx.file.nodes import given_names, inner_names, subgraphs
from nnconv.formats.onnx.file.proto import pb
from nnconv.formats.onnx.passthrough.inference import body_values, strict_fault, without_body_shapes
from nnconv.ir import Graph, Node
from nnconv.sizes import is_fixed


def _owners(graph: Graph) -> list[Node]:
    return [
        node
        for node in graph
        if node.op.domain == "onnx" and node.detail and any(subgraphs(node.detail.proto))
    ]


def names_in_bodies(graph: Graph) -> set[str]:
    return {name for node in _owners(graph) for name in inner_names(node.detail.proto)}


def follow_captures(graph: Graph) -> None:
    """Make each body read its outer operands by the names that they now have."""
    for node in _owners(graph):
        captured, own = node.detail.captured, set(inner_names(node.detail.proto))
        names = {
            old: value.label.name
            for old, value in zip(captured[::-1], node.inputs[::-1])
            if value.label and value.label.name != old and value.label.name not in own
        }
        if names:
            _rename_reads(proto := deepcopy(node.detail.proto), names)
            captured = tuple(names.get(name, name) for name in captured)
            node.detail = node.detail._replace(proto=proto, captured=captured)


def _rename_reads(node: pb.NodeProto, outer: Mapping[str, str]) -> None:
    for body in subgraphs(node):
        own = {*given_names(body), *(name for inner in body.node for name in inner.output)}
        names = {old: new for old, new in outer.items() if old not in own}
        for inner in body.node:
            inner.input[:] = [names.get(name, name) for name in inner.input]
            _rename_reads(inner, names)
        for info in (*body.output, *body.value_info):
            info.name = names.get(info.name, info.name)


def refit_bodies(graph: Graph, node: Node) -> str | None:
    """Drop the stale shapes of a node's bodies. The result is why they still do not fit."""
    sizes = node.inputs[0].type.shape or ()
    if node.op.name == "If" and any(is_fixed(size) and size != 1 for size in sizes):
        return "its condition must have one element"
    if not strict_fault(graph.info.detail, node.detail, node.inputs):
        return None
    node.detail = without_body_shapes(node.detail)
    return strict_fault(graph.info.detail, node.detail, node.inputs)


def forget_body_sizes(graph: Graph) -> None:
    for node in _owners(graph):
        node.detail = node.detail._replace(proto=deepcopy(node.detail.proto))
        for info in body_values(node.detail.proto):
            for dim in info.type.tensor_type.shape.dim:
                dim.ClearField("value")
