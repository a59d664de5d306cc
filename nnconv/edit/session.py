"""A graph while it is being edited, and its tensors and layers by name."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from nnconv import formats
from nnconv.edit.names import Names
from nnconv.errors import EditError, did_you_mean
from nnconv.ir import INPUT, Graph, Label, Node, Origin, Port, Shape, Value

if TYPE_CHECKING:
    from nnconv.formats.frontend.editor import Editor
    from nnconv.formats.interface import Format

Function = TypeVar("Function", bound=Callable[..., None])

OPERATIONS: dict[str, Callable[..., None]] = {}


def operation(function: Function) -> Function:
    """Make `function(session, **fields)` the edit whose "op" is the function's name."""
    OPERATIONS[function.__name__] = function
    return function


def name_of(value: Value) -> str:
    return value.label.name if value.label else value.producer.name


class Session:
    def __init__(self, graph: Graph, folder: Path | None) -> None:
        self.graph = graph
        self.folder = folder
        """Where the files that a script names must be; None if they may be anywhere."""
        self.format = formats.source_format(graph)
        self._editors: dict[str, Editor] = {}
        self.names = Names(graph)
        self._suffixes: dict[str, Iterator[int]] = defaultdict(count)
        self.declare_all_types = False
        self.changed: set[Node] = set()
        """The nodes that were added or given other attributes."""
        self.resized: dict[Value, Shape] = {}
        """The former shapes of inputs, until `follow_input_shapes` has seen them."""
        self.renamed: list[tuple[str, str]] = []

    @property
    def editor(self) -> Editor:
        return self._editor(self.format)

    @property
    def adder(self) -> Any:
        """The editor of the format whose nodes can be added to any model."""
        return self._editor(formats.INTERCHANGE)

    def editor_of(self, layer: Node) -> Editor:
        return self._editor(formats.FORMATS.get(layer.op.domain, self.format))

    def _editor(self, format: Format) -> Editor:
        if format.name not in self._editors:
            self._editors[format.name] = format.editor(self)
        return self._editors[format.name]

    def tensors(self) -> Mapping[str, Value]:
        return self.names.tensors

    def layers(self) -> Mapping[str, Node]:
        return self.names.layers

    def tensor(self, name: str) -> Value:
        """By its own name, or else by that of the layer that makes it."""
        tensors, layers = self.tensors(), self.layers()
        if name in tensors:
            return tensors[name]
        if name in layers:
            return layers[name].output
        raise EditError(f"there is no tensor {name!r}.{did_you_mean(name, {*tensors, *layers})}")

    def layer(self, name: str) -> Node:
        layers = self.layers()
        if name not in layers:
            raise EditError(f"there is no layer {name!r}.{did_you_mean(name, layers)}")
        if layers[name].op is INPUT:
            raise EditError(f"{name!r} is an input, not a layer")
        return layers[name]

    def input(self, name: str) -> Value:
        inputs = {
            port.name: value for port, value in zip(self.graph.input_ports, self.graph.inputs)
        }
        if name not in inputs:
            raise EditError(f"there is no input {name!r}.{did_you_mean(name, inputs)}")
        return inputs[name]

    def new_label(self, name: str) -> Label:
        if not name or name in self.tensors():
            raise EditError(f"the name {name!r} is taken" if name else "a name cannot be empty")
        if name in self._inner_names:
            raise EditError(f"the name {name!r} is taken inside a subgraph")
        return Label(name)

    @cached_property
    def _inner_names(self) -> set[str]:
        return self.editor.reserved_names()

    def spare_name(self, wanted: str) -> str:
        taken = self.tensors(), self.layers(), self._inner_names
        names = (f"{wanted}{i or ''}" for i in self._suffixes[wanted])
        return next(name for name in names if not any(name in own for own in taken))

    def set_label(self, value: Value, label: Label | None) -> None:
        value.label = label
        self.names.note(value.producer)

    def swap_labels(self, a: Value, b: Value) -> None:
        first, second = a.label, b.label
        self.set_label(a, second)
        self.set_label(b, first)

    def redirect(self, uses: Iterable[tuple[Node, int]], new: Value) -> None:
        moves = [(use, new) for use in uses]
        for (node, position), _ in moves:
            if node is not self.graph.sink and not self.editor_of(node).takes_any_operand:
                is_weight = node.inputs[position].const is not None
                if is_weight != (new.const is not None):
                    needed = "a weight" if is_weight else "computed"
                    raise EditError(f"input {position} of {node.name!r} must stay {needed}")
        self.graph.redirect(moves)

    def new_origin(self, name: str, kind: str) -> Origin:
        if not name or name in self.layers():
            raise EditError(f"the layer name {name!r} is taken" if name else "a layer needs a name")
        self.graph.info.source_layers += 1
        return Origin(self.names.last_position() + 1, name, kind)

    def add_output(self, value: Value) -> None:
        name = name_of(value)
        if name in self.names.outputs():
            raise EditError(f"{name!r} is an output already")
        self.names.add_output(value, Port(name, name, has_batch=True))

    def drop_outputs(self, is_dropped: Callable[[Value, Port], bool]) -> None:
        graph = self.graph
        kept = [end for end in zip(graph.outputs, graph.output_ports) if not is_dropped(*end)]
        graph.set_outputs([value for value, _ in kept], [port for _, port in kept])
