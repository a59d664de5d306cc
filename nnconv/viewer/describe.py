"""A workspace and its graph as the page needs them. No weight's data travels."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any

from nnconv import formats, ops
from nnconv.edit.source_types import Types
from nnconv.errors import NnconvError
from nnconv.ir import Graph, Node, Size, Value
from nnconv.sizes import depends_on_data
from nnconv.viewer.fields import edit_in_words, field_of
from nnconv.viewer.workspace import Snapshot


def state_of(now: Snapshot) -> dict[str, Any]:
    info, draft = now.edited.info, now.draft
    return {
        "revision": now.revision,
        "version": draft.version,
        "exportKey": now.export_key,
        "file": Path(info.path).name,
        "format": info.source_format,
        "notes": info.notes,
        "metadata": {str(key): field_of(value)["text"] for key, value in info.metadata.items()},
        "edits": list(map(edit_in_words, draft.edits)),
        "staged": list(map(edit_in_words, draft.staged)),
        "stagedFault": draft.fault,
        "canUndo": now.position > 0,
        "canRedo": now.position < len(now.history) - 1,
        "settings": now.settings._asdict(),
        "targets": [format.name for format in formats.targets()],
        "previewFault": now.preview_fault,
        "graph": _graph(now.shown, now.types),
    }


def layer_ids(graph: Graph) -> dict[Node, str]:
    """Producers first. A layer keeps its id when it is renamed or others are edited."""
    seen: Counter[int | None] = Counter()
    ids = {}
    for node in graph.sorted()[:-1]:
        if node.op is not ops.Constant:
            position = node.position if node.origins else None
            ids[node] = f"{position}.{seen[position]}"
            seen[position] += 1
    return ids


def _graph(graph: Graph, types: Types) -> dict[str, Any]:
    values = [value for node in graph for value in node.outputs]
    numbers = {value: number for number, value in enumerate(values)}

    def tensor(value: Value) -> dict[str, Any]:
        dtype, shape = types.get(value, value.type)
        const = value.const
        return {
            "name": value.label.name if value.label else "",
            "dtype": None if dtype is None else str(dtype),
            "shape": None if shape is None else list(map(_size, shape)),
            "isWeight": const is not None,
            "bytes": 0 if const is None else const.size * const.dtype.itemsize,
        }

    def layer(node: Node, id: str) -> dict[str, Any]:
        part = formats.source_format(graph).quantised_part(node)
        return {
            "id": id,
            "name": node.name,
            "kind": _kind(node),
            "port": "input" if node.op is ops.Input else None,
            "attributes": [] if node.op is ops.Input else _attributes(graph, node),
            "inputs": [numbers[value] for value in node.inputs],
            "outputs": [numbers[value] for value in node.outputs],
            "quantised": None if part is None else part.value,
            "fused": [origin.name for origin in node.origins[1:]],
        }

    ends = zip(graph.output_ports, graph.outputs)
    return {
        "tensors": list(map(tensor, values)),
        "layers": [layer(node, id) for node, id in layer_ids(graph).items()],
        "outputs": [{"name": port.name, "tensor": numbers[value]} for port, value in ends],
    }


def _attributes(graph: Graph, node: Node) -> list[dict[str, Any]]:
    try:
        return [
            {"name": name}
            | ({"graph": _graph(value, {})} if isinstance(value, Graph) else field_of(value))
            for name, value in formats.source_format(graph).attributes(graph, node).items()
        ]
    except NnconvError as error:  # a faulty model is shown, so that it can be repaired
        return [{"name": "cannot be read", "text": error.args[0], "editable": False}]


def _size(size: Size) -> str:
    is_unknown = depends_on_data(size)
    return "?" if is_unknown else str(size)


def _kind(node: Node) -> str:
    if node.op is ops.Activated:
        return " + ".join(step.op.name for step in ops.steps_of(node) if step)
    return node.op.name
