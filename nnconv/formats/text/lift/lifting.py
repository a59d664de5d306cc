"""Builds core ops again, with the sizes that the user or the target has fixed."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from nnconv import ops, rewrite
from nnconv.errors import UnsupportedError
from nnconv.ir import Graph, Node, Port, Size, Target, Value
from nnconv.ir.text.notation import FORMAT_NAME
from nnconv.ops.size_tensors import Ratio, tensor_of
from nnconv.sizes import Expr, evaluate


def lift(source: Graph, target: Target | None) -> Graph:
    @cache
    def sizes_in(graph: Graph) -> dict[str, Size]:
        declared = [port.source_shape or () for port in source.input_ports]
        pairs = (zip(shape, value.type.shape or ()) for shape, value in zip(declared, graph.inputs))
        return {str(old): new for axes in pairs for old, new in axes if isinstance(old, Expr)}

    def lift_node(
        node: Node, counterpart: Callable[[Value], Value], build: ops.Builder
    ) -> Sequence[Value]:
        sizes = {} if source.is_lifted else sizes_in(build.graph)
        return rebuilt(build, node, [*map(counterpart, node.inputs)], sizes)

    return rewrite.lift(source, target, lift_node)


def as_source(graph: Graph) -> Graph:
    """One that any target can take. A lifted graph is copied, with its ports as they now lie."""
    if not graph.is_lifted:
        return graph
    if kept := next((node for node in graph if node.op.domain), None):
        raise UnsupportedError(f"layer {kept.name!r} is {kept.op.domain}'s own, and no core op")
    twin = graph.copy()
    twin.target, twin.is_lifted = None, False
    info = twin.info
    info.source_format, info.detail = FORMAT_NAME, None
    info.is_changed, info.needs_layout = True, False
    for value, port in zip(twin.inputs, twin.input_ports):
        twin.update(value.producer, attrs={"port": _as_it_lies(port, value)})
    twin.set_outputs(twin.outputs, map(_as_it_lies, twin.output_ports, twin.outputs))
    return twin


def _as_it_lies(port: Port, value: Value) -> Port:
    return port._replace(source_shape=value.shape, axes=tuple(range(value.rank)), axis_names={})


def rebuilt(
    build: ops.Builder, node: Node, operands: Sequence[Value], sizes: Mapping[str, Size]
) -> Sequence[Value]:
    """The same node on other operands, with other sizes for some free ones."""
    if node.op is ops.Constant:
        return [build.constant(node.attrs["value"])]
    if node.op.infer is None:
        raise UnsupportedError(f"it is a node of {node.op.domain}'s own")
    attrs = {key: _substituted(value, sizes) for key, value in node.attrs.items()}
    if node.op is ops.Sizes:
        ratios = np.array(attrs["elements"], object).reshape(attrs["shape"])
        return [tensor_of(build, ratios, attrs["dtype"])]
    return build.emit(node.op, operands, attrs)


def _substituted(value: Any, sizes: Mapping[str, Size]) -> Any:
    if isinstance(value, Expr):
        return evaluate(value, sizes)
    if isinstance(value, Ratio):
        return Ratio(evaluate(value.top, sizes), value.bottom, value.is_signed)
    if isinstance(value, ops.Step):
        return ops.Step(value.op, {k: _substituted(v, sizes) for k, v in value.attrs.items()})
    return tuple(_substituted(item, sizes) for item in value) if type(value) is tuple else value
