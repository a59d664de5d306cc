"""Edits of a model's inputs and outputs."""

from __future__ import annotations

from nnconv.edit.cut import cut
from nnconv.edit.session import Session, operation
from nnconv.edit.weights import element_type
from nnconv.errors import EditError, did_you_mean
from nnconv.ir import Label, Port, Shape, Type
from nnconv.sizes import free

Sizes = list[int | str | None]
"""A name stands for a free size."""


def shape_of(name: str, sizes: Sizes, old: Shape | None) -> Shape:
    """None keeps a size, or else is a free one."""
    if any(size == "" or (isinstance(size, int) and not 0 < size < 2**31) for size in sizes):
        raise EditError(f"{sizes} is not a shape")
    kept = (
        old if old and len(old) == len(sizes) else [free(f"{name}_{i}") for i in range(len(sizes))]
    )
    return tuple(free(new) if isinstance(new, str) else new or was for new, was in zip(sizes, kept))


@operation
def add_output(session: Session, *, name: str) -> None:
    session.add_output(session.tensor(name))


@operation
def remove_output(session: Session, *, name: str) -> None:
    names = [port.name for port in session.graph.output_ports]
    if name not in names:
        raise EditError(f"there is no output {name!r}.{did_you_mean(name, names)}")
    session.drop_outputs(lambda value, port: port.name == name)


@operation
def add_input(session: Session, *, name: str, shape: Sizes, dtype: str = "float32") -> None:
    session.new_label(name)
    type = Type(element_type(dtype), shape_of(name, shape, None))
    port = Port(
        name, name, has_batch=len(shape) > 1 and (shape[0] == 1 or not isinstance(shape[0], int))
    )
    session.graph.add_input(port, type, (session.new_origin(name, "Input"),))


@operation
def remove_input(session: Session, *, name: str) -> None:
    graph, value = session.graph, session.input(name)
    if value.uses:
        raise EditError(f"{value.users[0].name!r} still reads {name!r}; rewire or delete it first")
    graph.keep_inputs([other for other in graph.inputs if other is not value])


@operation
def retype(session: Session, *, name: str, dtype: str) -> None:
    """Give an input or output another element type, with a Cast between it and the model."""
    graph, new = session.graph, element_type(dtype)
    names = [port.name for port in graph.output_ports]
    origin = session.new_origin(session.spare_name(f"{name}_cast"), "Cast")
    if name in names and name in [port.name for port in graph.input_ports]:
        raise EditError(f"{name!r} is both an input and an output; remove the output first")
    if name in names:
        old = graph.outputs[position := names.index(name)]
        converted = session.adder.cast(origin, old, new)
        graph.redirect([((graph.sink, position), converted)])
        session.set_label(converted, Label(origin.name))
        if old.label == Label(name) and old not in graph.inputs:
            session.swap_labels(old, converted)
    elif (value := session.input(name)).type.dtype != new:
        converted = session.adder.cast(origin, value, value.dtype)
        session.set_label(converted, Label(origin.name))
        value.type = Type(new, value.type.shape)
        graph.replace_uses(value, converted, but=converted.producer)


@operation
def input_shape(session: Session, *, name: str, shape: Sizes) -> None:
    inputs = session.graph.inputs
    value = inputs[0] if not name and len(inputs) == 1 else session.input(name)
    if value.type.shape is not None:
        session.resized.setdefault(value, value.shape)
    value.type = Type(value.type.dtype, shape_of(value.producer.name, shape, value.type.shape))
    session.editor.follow_input_shape(value)


@operation
def extract(
    session: Session, *, inputs: list[str] | None = None, outputs: list[str] | None = None
) -> None:
    cut(session.graph, inputs or (), outputs or ())
