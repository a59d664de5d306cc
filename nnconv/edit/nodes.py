"""Edits of layers and of how they are connected."""

from __future__ import annotations

from typing import Any, Literal

from nnconv.edit.ends import Sizes, shape_of
from nnconv.edit.names import DELETED
from nnconv.edit.session import Session, operation
from nnconv.edit.weights import element_type
from nnconv.errors import EditError
from nnconv.ir import INPUT, UNKNOWN, Graph, Label, Node, Type, Value


def _computed_inputs(node: Node) -> list[Value]:
    return list(dict.fromkeys(value for value in node.inputs if value.const is None))


@operation
def delete(
    session: Session, *, node: str, mode: Literal["bridge", "alone", "dependents"] = "bridge"
) -> None:
    graph, layer = session.graph, session.layer(node)
    if mode == "bridge":
        inputs = _computed_inputs(layer)
        if len(inputs) != 1 or any(value.uses for value in layer.outputs[1:]):
            raise EditError(
                f"{node!r} has {len(inputs)} computed inputs and {len(layer.outputs)} outputs, so "
                'it cannot be bridged; delete it with the mode "alone" or "dependents"'
            )
        graph.replace_uses(layer.output, inputs[0])
        graph.erase_if_dead(layer)
        return

    doomed = {layer}
    if mode == "dependents":
        import networkx

        doomed |= networkx.descendants(graph.nx, layer) - {graph.sink}
    had_outputs = any(value.producer in doomed for value in graph.outputs)
    session.drop_outputs(lambda value, port: value.producer in doomed)
    in_order = [own for own in graph.sorted() if own in doomed] if len(doomed) > 1 else [layer]
    loose = [v for own in in_order for v in _computed_inputs(own) if v.producer not in doomed]
    for own in in_order:
        for value in own.outputs:
            if any(user not in doomed for user in value.users):
                gap = graph.add(DELETED, (), {}, [UNKNOWN], own.origins).output
                graph.replace_uses(value, gap)
        weights = [value.producer for value in own.inputs if value.const is not None]
        graph.update(own, ())
        for weight in weights:
            graph.erase_if_dead(weight)
    for own in in_order:
        graph.erase_if_dead(own)
    # What fed a deleted head takes its place as an output.
    for value in dict.fromkeys(loose) if had_outputs else ():
        if not value.uses and value.op is not INPUT:
            session.add_output(value)


@operation
def add_node(
    session: Session,
    *,
    name: str,
    type: str,
    inputs: list[str],
    outputs: list[str] | None = None,
    attributes: dict[str, Any] | None = None,
    domain: str = "",
    splice: bool = False,
    dtype: str | None = None,
    shape: Sizes | None = None,
) -> None:
    """With `splice`, whatever read its first input reads its first output instead.

    `dtype` and `shape` are those of a custom op's outputs, which nothing can infer.
    """
    if domain not in ("", "ai.onnx", "ai.onnx.ml") and (dtype is None or shape is None):
        raise EditError('a custom op needs the "dtype" and "shape" of its output')
    graph, origin = session.graph, session.new_origin(name, type)
    operands = [session.tensor(operand) if operand else None for operand in inputs]
    names = outputs or [name]
    node = session.adder.add_node(graph, origin, domain, operands, len(names), attributes or {})
    session.changed.add(node)
    for value, own in zip(node.outputs, names):
        session.set_label(value, session.new_label(own))
        if dtype is not None and shape is not None:
            value.type = Type(element_type(dtype), shape_of(own, shape, None))
    if not splice:
        return
    if not operands or (x := operands[0]) is None:
        raise EditError("a node with no input cannot be spliced in")
    if x.op is INPUT and x.label and x.label.name in session.names.outputs():
        raise EditError(f"{x.label.name!r} is both an input and an output; remove the output first")
    session.redirect([use for use in x.uses if use[0] is not node], node.output)
    if x.label and x.label.name in session.names.outputs():
        # The model's output keeps its name.
        session.swap_labels(x, node.output)


@operation
def rewire(session: Session, *, node: str, input: int, tensor: str) -> None:
    """`input` counts the layer's operands from 0, without those that it omits."""
    layer, new = session.layer(node), session.tensor(tensor)
    if not 0 <= input < len(layer.inputs):
        raise EditError(f"{node!r} has {len(layer.inputs)} inputs, counted from 0")
    session.redirect([(layer, input)], new)


@operation
def set_attribute(session: Session, *, node: str, name: str, value: Any) -> None:
    """None removes an ONNX attribute."""
    layer = session.layer(node)
    session.editor_of(layer).change_attribute(layer, name, value)
    session.changed.add(layer)


@operation
def rename(session: Session, *, old: str, new: str) -> None:
    """A tensor, input, output or weight; if there is none of that name, a layer."""
    tensors = session.tensors()
    if old not in tensors:
        layer = session.tensor(old).producer
        if not new or new in session.layers():
            raise EditError(f"the layer name {new!r} is taken")
        session.graph.set_origins(layer, (layer.origins[0]._replace(name=new),))
        session.names.note(layer)
        if layer.op.domain:
            session.editor_of(layer).follow_name(layer)
        return
    value, label = tensors[old], session.new_label(new) if new != old else Label(old)
    if value.label and value.label.name == old:
        value.label = label
        is_named_apart = value.op.domain and session.editor_of(value.producer).names_layers_apart
        if value.producer.name == old and not is_named_apart:
            origins = tuple(own._replace(name=new) for own in value.producer.origins)
            session.graph.set_origins(value.producer, origins)
        session.names.note(value.producer)
    if value.op is INPUT or old in session.names.outputs():
        _rename_ports(session.graph, old, new)
    session.renamed.append((old, new))


def _rename_ports(graph: Graph, old: str, new: str) -> None:
    ports = [
        port._replace(name=new, source_name=new, aliases={}) if port.name == old else port
        for port in graph.input_ports + graph.output_ports
    ]
    ports = [port._replace(feeds=new) if port.feeds == old else port for port in ports]
    for value, port in zip(graph.inputs, ports):
        graph.update(value.producer, attrs={"port": port})
    graph.set_outputs(graph.outputs, ports[len(graph.inputs) :])


@operation
def clean(session: Session) -> None:
    """Remove the layers, weights and inputs that no output needs."""
    graph = session.graph
    graph.erase_dead()
    graph.keep_inputs([value for value in graph.inputs if value.uses])


@operation
def infer_shapes(session: Session) -> None:
    """Shapes are inferred after any edit; this also stores them all in an ONNX file."""
    session.declare_all_types = True
