"""Changes an attribute of a layer that is not ONNX's."""

from __future__ import annotations

from typing import Any

from nnconv.edit.session import Session
from nnconv.edit.source_types import plainly_lifted
from nnconv.errors import EditError, NnconvError, did_you_mean
from nnconv.ir import Graph, Node


def change_attribute(session: Session, layer: Node, name: str, value: Any) -> None:
    graph = session.graph
    if layer.op.domain == "ncnn":
        graph.update(layer, attrs={"params": _ncnn_params(layer, name, value)})
    elif layer.op.domain == "keras":
        from nnconv.formats.keras import editing

        _check_kind(layer, editing.options_of(layer), name, value)
        editing.change_option(graph, layer, name, value, session.tensors())
    else:
        _check_kind(layer, layer.attrs, name, value)
        old, before = layer.attrs[name], _computation(graph, layer)
        if isinstance(old, tuple):
            value = tuple(value) if isinstance(value, list | tuple) else (value,)
        elif isinstance(old, float):
            value = float(value)
        graph.update(layer, attrs={name: value})
        if value != old and before is not None and before == _computation(graph, layer):
            raise EditError(f"{name}={value!r} has no effect on what {layer.name!r} computes")


def _is_number(value: Any) -> bool:
    return type(value) is float or (type(value) is int and abs(value) < 2**31)


def _check_kind(layer: Node, known: dict[str, Any], name: str, value: Any) -> None:
    """Python would take the text "False" for true."""
    if name not in known:
        raise EditError(f"{layer.name!r} has no attribute {name!r}.{did_you_mean(name, known)}")
    old, items = known[name], value if isinstance(value, list | tuple) else [value]
    if isinstance(old, bool):
        fits, kind = isinstance(value, bool), "true or false"
    elif layer.op.domain == "keras":  # whose options may be a number, a list or null by turns
        fits, kind = not (_is_number(old) and isinstance(value, str | bool)), "a number"
    elif isinstance(old, tuple):
        fits, kind = all(type(n) is int and _is_number(n) for n in items), "whole numbers"
    elif isinstance(old, str):
        fits, kind = isinstance(value, str), "text"
    else:
        fits, kind = not _is_number(old) or _is_number(value), "a number"
    if not fits:
        raise EditError(f"the {name!r} of {layer.name!r} is {kind}, not {value!r}")


def _ncnn_params(layer: Node, name: str, value: Any) -> dict[int, Any]:
    from nnconv.formats.ncnn.parameters import parameter_number

    number = parameter_number(layer, name)
    params = {key: own for key, own in layer.attrs["params"].items() if key != number}
    if value is None:
        return params
    is_list = isinstance(value, list | tuple)
    is_text = isinstance(value, str) and value.isprintable() and '"' not in value
    if not (is_text or all(map(_is_number, value if is_list else [value]))):
        raise EditError(f"an ncnn parameter cannot be {value!r}")
    old = layer.attrs["params"].get(number)
    if isinstance(old, list) and not is_text:
        value, is_list = value if is_list else [value], True
    # ncnn tells a float by its spelling, and would read the bits of 1 as one.
    if not is_text and float in map(type, old if isinstance(old, list) else [old]):
        value = list(map(float, value)) if is_list else float(value)
    return params | {number: list(value) if is_list else value}


def _computation(graph: Graph, layer: Node) -> list[Any] | None:
    """What a layer is lifted to, or None while the model is faulty."""
    try:
        nodes = plainly_lifted(graph).sorted()[:-1]
    except NnconvError:
        return None
    if any(node.refusal for node in nodes):
        return None
    return [
        (
            node.op,
            repr(node.attrs),
            [value.type for value in node.outputs],
            [
                hash(x.const.numpy().tobytes()) if x.const is not None else x.label
                for x in node.inputs
            ],
        )
        for node in nodes
        if node.origins == layer.origins
    ]
