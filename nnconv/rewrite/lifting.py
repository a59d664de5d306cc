"""Turns a graph of a format's own layers into a graph of core ops."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from nnconv import ops
from nnconv.errors import ModelError, UnsupportedError
from nnconv.ir import CONSTANT, INPUT, Graph, Label, Node, Port, Size, Target, Trait, Type, Value
from nnconv.limits import MAX_COMPUTED_ELEMENTS
from nnconv.sizes import Expr, evaluate, free, has_choice, least_to_be_positive

LiftNode: TypeAlias = Callable[
    [Node, Callable[[Value], Value], ops.Builder], Sequence[Value | None] | None
]
"""(source node, its operands' counterparts, builder) -> results, or None if an operand's type is
unknown. The counterpart of a constant is made on request, since most rules rearrange weights."""


@np.errstate(all="ignore")  # frameworks give infinity and NaN in silence too
def lift(
    source: Graph, target: Target | None, lift_node: LiftNode, known: Mapping[str, Size] = {}
) -> Graph:
    """A node that cannot be lifted stays as it is, with the reason as its `refusal`.

    `known` stands in for some of the inputs' free sizes.
    """
    graph = Graph(source.info.copy(), target)
    build = ops.Builder(graph)
    lifted = graph.counterparts
    batches = source.batch_sizes if target and target.single_sample else ()
    pinned = {str(size): 1 for size in batches if isinstance(size, Expr)}
    given = {**known, **pinned}

    def pin(type: Type) -> Type:
        if not given or type.shape is None:
            return type
        return Type(type.dtype, tuple([evaluate(size, given) for size in type.shape]))

    def counterpart(value: Value) -> Value:
        if value not in lifted:
            lifted[value] = graph.add_constant(value.producer.attrs["value"])
            lifted[value].label = value.label
        return lifted[value]

    for node in source.sorted()[:-1]:
        if node.op is CONSTANT:
            continue
        if node.op is INPUT:
            _check_size(node.output, f"input {node.name!r}")
            port = _port(node.attrs["port"], node.output.type)
            lifted[node.output] = graph.add_input(port, pin(node.output.type), node.origins)
            continue
        build.origins, build.made, refusal = node.origins, [], None
        try:
            lift_own = node.op.lifter(target) if node.op.lifter else lift_node
            results = lift_own(node, counterpart, build)
            for result in filter(None, results or ()):
                _check_size(result, "its result")
        except (ModelError, UnsupportedError) as error:
            results, refusal = None, error
        if results is None:
            inputs = map(counterpart, node.inputs)
            types = [pin(value.type) for value in node.outputs]
            kept = graph.add(node.op, inputs, node.attrs, types, node.origins, node.detail)
            kept.refusal, results = refusal, kept.outputs
        for value, result in zip(node.outputs, results):
            if result is not None:
                lifted[value] = result
                _label(result, value.label)

    outputs = [counterpart(value) for value in source.outputs]
    free_batch = next((port.source_shape for port in graph.input_ports if port.has_batch), None)
    ports = []
    for port, value, declared in zip(source.output_ports, outputs, source.outputs):
        shape = declared.type.shape if value.type.shape is None else value.type.shape
        if known and shape:
            shape = tuple([evaluate(size, {name: free(name) for name in known}) for size in shape])
        if pinned and free_batch and port.has_batch and shape and shape[0] == 1:
            shape = (free_batch[0], *shape[1:])
        ports.append(_port(port, Type(None, shape)))
    graph.set_outputs(outputs, ports)
    return graph


def least_sizes(graph: Graph) -> dict[str, Size]:
    """Free sizes with the bounds that the model's windows set, if a formula is simpler with them.

    A source may work out a convolution's length as trunc((n - 3) / 2) + 1. That is the length
    that the layer gives only because n is at least 3, as it must be for the layer to run.
    """
    known = [node.attrs["elements"] for node in graph if node.op is ops.Sizes]
    formulas = {ratio.top for ratios in known for ratio in ratios}
    if not (formulas := {size for size in formulas if has_choice(size)}):
        return {}
    windows = [node for node in graph if Trait.IMAGE in node.op.traits and "strides" in node.attrs]
    lengths = {size for node in windows for size in node.output.shape[2:]}
    found = sorted(filter(None, map(least_to_be_positive, lengths)))
    sizes: dict[str, Size] = {name: free(name, low) for name, low in found if low > 1}
    return sizes if any(str(evaluate(size, sizes)) != str(size) for size in formulas) else {}


def unlifted(source: Graph, target: Target) -> Graph:
    """A copy to be written in its own format, with every node as it is."""
    graph = source.copy()
    graph.target = target
    for value, port in zip(graph.inputs, graph.input_ports):
        graph.update(value.producer, attrs={"port": _port(port, value.type)})
    ends = zip(graph.output_ports, graph.outputs)
    graph.set_outputs(graph.outputs, [_port(port, value.type) for port, value in ends])
    return graph


def _check_size(value: Value, what: str) -> None:
    elements = 1
    for size in value.type.shape or ():
        if type(size) is int and size:
            elements *= size
    if elements > MAX_COMPUTED_ELEMENTS:
        raise ModelError(
            f"{what} is {value.type}, past the limit of {MAX_COMPUTED_ELEMENTS:,} elements"
        )


def _port(port: Port, type: Type) -> Port:
    axes = None if type.shape is None else tuple(range(len(type.shape)))
    return port._replace(source_shape=type.shape, axes=axes)


def _label(value: Value, label: Label | None) -> None:
    """Name the value and, as layout will remove it, what a closing transpose reads."""
    if label is None or value.label is not None:
        return
    value.label = label
    if value.op is ops.Transpose:
        undone = label.transposed(ops.inverse(value.producer.attrs["perm"]))
        _label(value.producer.inputs[0], undone)
