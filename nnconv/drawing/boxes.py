"""What a plot says: a box for each layer, the row that it stands in, and what became of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from unicodedata import east_asian_width

from nnconv import ops
from nnconv.edit.source_types import source_types
from nnconv.errors import OptionError
from nnconv.ir import CONSTANT, FLOAT32, INPUT, OUTPUT, Graph, Node, Origin, Type, Value
from nnconv.limits import MAX_PLOT_LAYERS
from nnconv.sizes import is_fixed

FONT_SIZE = 12
LINE_HEIGHT = 15
CHARACTER_WIDTH = 0.61 * FONT_SIZE  # of the usual monospaced fonts
_PADDING = 10
_LINE_LENGTH = 48
_TOOLTIP_LENGTH = 1000


@dataclass(eq=False)
class Box:
    kind: str
    name: str
    shapes: str
    style: str
    """port, layer, fused, removed or added."""
    parents: list[Box]
    origins: tuple[Origin, ...] = ()
    group: int = 0
    """The number that fused layers share with the layer that they became."""
    row: int = 0

    @property
    def lines(self) -> list[str]:
        title = f"{self.kind}  {self.shapes}".rstrip()
        lines = [title, self.name] if self.name else [title]
        if len(self.origins) > 1:
            lines.append("= " + " + ".join(origin.kind for origin in self.origins))
        return [shown(line, _LINE_LENGTH + (0 if i == 1 else 16)) for i, line in enumerate(lines)]

    @property
    def tooltip(self) -> str:
        return shown(" + ".join(o.name for o in self.origins) or self.name, _TOOLTIP_LENGTH)

    @property
    def size(self) -> tuple[float, float]:
        lines = self.lines
        width = max(map(columns, lines)) * CHARACTER_WIDTH
        return width + 2 * _PADDING, len(lines) * LINE_HEIGHT + _PADDING


class Panel(NamedTuple):
    title: str
    boxes: list[Box]


def shown(text: str, length: int) -> str:
    """Printable, and cut in the middle, since long names differ at their ends."""
    if len(text) > length:
        text = f"{text[: length // 2]}…{text[1 - length // 2 :]}"
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def columns(text: str) -> int:
    return sum(2 if east_asian_width(c) in "WF" else 1 for c in text)


def panel_of(graph: Graph) -> Panel:
    """One graph alone: a source's layers, or core ops."""
    (count,) = _checked_counts(graph)
    boxes = _boxes(graph, {} if graph.is_lifted else source_types(graph))
    _assign_rows(boxes, {})
    name = shown(Path(graph.info.name).name, _LINE_LENGTH)
    kind = f"for {graph.target.name}" if graph.target else graph.info.source_format
    return Panel(f"{name} ({kind}): {count} layers".lstrip(), boxes)


def _checked_counts(*graphs: Graph) -> list[int]:
    counts = [_layer_count(graph) for graph in graphs]
    if sum(counts) > MAX_PLOT_LAYERS:
        raise OptionError(
            f"{' + '.join(f'{count:,}' for count in counts)} layers are too many to plot; the "
            f"limit is {MAX_PLOT_LAYERS:,}. Cut out a part with --inputs and --outputs."
        )
    return counts


def panels_of(source: Graph, converted: Graph) -> list[Panel]:
    counts = _checked_counts(source, converted)
    before, after = _boxes(source, source_types(source)), _boxes(converted, {})
    by_origin = {origin: box for box in reversed(before) for origin in box.origins}
    _mark_changes(before, after, by_origin)
    _assign_rows(before, {})
    # A converted layer stands level with its source wherever the order allows.
    wanted = {
        box: min(by_origin[origin].row for origin in box.origins if origin in by_origin)
        for box in after
        if not by_origin.keys().isdisjoint(box.origins)
    }
    outputs = [[box for box in boxes if box.kind == "output"] for boxes in (before, after)]
    _assign_rows(after, wanted | {new: old.row for old, new in zip(*outputs)})
    assert converted.target is not None
    name = shown(Path(source.info.name).name, _LINE_LENGTH)
    return [
        Panel(f"{name} ({source.info.source_format}): {source.info.source_layers} layers", before),
        Panel(f"converted ({converted.target.name}): {counts[1]} layers", after),
    ]


def _layer_count(graph: Graph) -> int:
    return sum(node.op not in (CONSTANT, OUTPUT) for node in graph)


def _boxes(graph: Graph, types: Mapping[Value, Type]) -> list[Box]:
    """Producers first. Weights are left out."""
    boxes: dict[Node, Box] = {}

    def parents(*values: Value) -> list[Box]:
        return list({boxes[v.producer]: None for v in values if v.producer in boxes})

    for node in graph.sorted():
        if node.op in (CONSTANT, OUTPUT):
            continue
        shapes = ", ".join({_in_words(types.get(v, v.type)): None for v in node.outputs})
        if node.op is INPUT:
            box = Box("input", node.attrs["port"].name, shapes, "port", [], node.origins[:1])
        elif node.op is ops.Fanout:
            box = Box("Split", "", "", "added", parents(*node.inputs))
        else:
            origins = tuple(sorted(set(node.origins)))
            name, style = (node.name, "layer") if origins else ("", "added")
            kind = "+".join(step.op.name for step in ops.steps_of(node) if step)
            box = Box(kind, name, shapes, style, parents(*node.inputs), origins)
        boxes[node] = box
    return [
        *boxes.values(),
        *(
            Box(
                "output", port.name, _in_words(types.get(value, value.type)), "port", parents(value)
            )
            for port, value in zip(graph.output_ports, graph.outputs)
        ),
    ]


def _in_words(type: Type) -> str:
    if type.shape is None:
        return ""
    sizes = "\N{MULTIPLICATION SIGN}".join(str(n) if is_fixed(n) else "?" for n in type.shape)
    is_plain = type.dtype is None or type.dtype == FLOAT32
    return (sizes or "scalar") + ("" if is_plain else f" {type.dtype}")


def _mark_changes(before: list[Box], after: list[Box], by_origin: Mapping[Origin, Box]) -> None:
    kept = {origin for box in after for origin in box.origins}
    for box in before:
        if box.style == "layer" and kept.isdisjoint(box.origins):
            box.style = "removed"
    groups = 0
    for box in after:
        parts = [by_origin[origin] for origin in box.origins if origin in by_origin]
        if len(parts) > 1:
            group = next((part.group for part in parts if part.group), groups + 1)
            groups = max(groups, group)
            for member in (box, *parts):
                if member.style != "port":
                    member.style, member.group = "fused", group


def _assign_rows(boxes: list[Box], wanted: Mapping[Box, int]) -> None:
    first_use: dict[Box, int] = {}
    for box in boxes:
        box.row = max([wanted.get(box, 0), *(parent.row + 1 for parent in box.parents)])
        for parent in box.parents:
            first_use[parent] = min(first_use.get(parent, box.row), box.row)
    for box, row in first_use.items():
        if not box.parents and box.style != "port":
            box.row = row - 1  # stored data stands just above its user
