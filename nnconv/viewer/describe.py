"""A graph as the page needs it. No weight's data travels."""

from __future__ import annotations

from math import isfinite
from pathlib import Path
from typing import Any

import numpy as np

from nnconv import api, formats, ops
from nnconv.edit.session import Session
from nnconv.edit.source_types import Types
from nnconv.errors import EditError, NnconvError
from nnconv.ir import Graph, Node, Type, Value
from nnconv.sizes import is_fixed, leaves

_MAX_SHOWN_VALUES = 256
_MAX_TEXT = 2000
_BINS = 32
_MAX_WIDENED_ELEMENTS = 2**22


def _plain(item: Any) -> Any:
    """As JSON, or else as text."""
    if isinstance(item, dict):
        return {str(key): _plain(value) for key, value in item.items()}
    if type(item) in (list, tuple):
        return list(map(_plain, item))
    is_json = (
        item is None or isinstance(item, int | str) or (isinstance(item, float) and isfinite(item))
    )
    return item if is_json else str(item)[:_MAX_TEXT]


def _shape(type: Type) -> list[int | str] | None:
    if type.shape is None:
        return None
    return [
        int(size)
        if is_fixed(size)
        else "?"
        if any(a.kind == "unknown" for a in leaves(size))
        else str(size)
        for size in type.shape
    ]


def _kind(node: Node) -> str:
    if node.op is ops.Activated:
        return " + ".join(step.op.name for step in ops.steps_of(node) if step)
    return node.op.name


def graph_of(graph: Graph, types: Types) -> dict[str, Any]:
    order = graph.sorted()[:-1]
    values = [value for node in order for value in node.outputs]
    numbers = {value: number for number, value in enumerate(values)}

    def tensor(value: Value) -> dict[str, Any]:
        type = types.get(value, value.type)
        return {
            "name": value.label.name if value.label else "",
            "dtype": None if type.dtype is None else str(type.dtype),
            "shape": _shape(type),
            "weight": value.const is not None,
        }

    def layer(node: Node) -> dict[str, Any]:
        return {
            "name": node.name,
            "kind": _kind(node),
            "attributes": {} if node.op is ops.Input else _plain(node.attrs),
            "inputs": [numbers[value] for value in node.inputs],
            "outputs": [numbers[value] for value in node.outputs],
            "fused": [origin.name for origin in node.origins[1:]],
        }

    ends = zip(graph.output_ports, graph.outputs)
    return {
        "file": Path(graph.info.path).name,
        "format": graph.info.source_format,
        "metadata": _plain(graph.info.metadata),
        "tensors": list(map(tensor, values)),
        "layers": [layer(node) for node in order if node.op is not ops.Constant],
        "outputs": [{"name": port.name, "tensor": numbers[value]} for port, value in ends],
    }


def blockers(graph: Graph, target: str) -> dict[str, Any]:
    """Why the graph does not convert to a target, by layer where a layer is the cause."""
    try:
        api.target_ports(graph, target, formats.target(target).default_io_layout)
    except NnconvError as error:
        problems = getattr(error, "problems", ())
        return {"message": error.args[0], "layers": [[p.layer, p.reason] for p in problems]}
    return {"message": "", "layers": []}


def statistics(graph: Graph, name: str) -> dict[str, Any]:
    tensor = Session(graph, None).tensor(name).const
    if tensor is None or tensor.dtype.kind not in "fiub":
        raise EditError(f"{name!r} is not a weight of numbers")
    array = tensor.numpy()
    finite = array[np.isfinite(array)].astype(
        np.float64 if array.size < _MAX_WIDENED_ELEMENTS else np.float32
    )
    figures: dict[str, Any] = {
        "minimum": np.min,
        "maximum": np.max,
        "mean": np.mean,
        "deviation": np.std,
    }
    summary = {key: float(figure(finite)) for key, figure in figures.items()} if finite.size else {}
    return {
        "summary": _plain(
            summary | {"zeros": int((finite == 0).sum()), "not finite": array.size - finite.size}
        ),
        "histogram": np.histogram(finite.astype(np.float64, copy=False), _BINS)[0].tolist(),
        "values": _plain(array.tolist()) if array.size <= _MAX_SHOWN_VALUES else None,
    }
