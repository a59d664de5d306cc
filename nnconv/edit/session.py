"""A graph while it is being edited, and its tensors and layers by name."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from nnconv.errors import EditError, did_you_mean
from nnconv.ir import INPUT, Graph, Label, Node, Op, Origin, Port, Value

Function = TypeVar("Function", bound=Callable[..., None])

OPERATIONS: dict[str, Callable[..., None]] = {}

DELETED = Op("Deleted", "edit", lifter=lambda target: lambda node, counterpart, build: None)
"""Stands for a deleted node until later edits have rewired whatever read it. It has no type."""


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
        self.is_onnx = graph.info.source_format == "onnx"
        self.declare_all_types = False
        self.changed: set[Node] = set()
        """The ONNX nodes that were added or given other attributes."""
        self.renamed: list[tuple[str, str]] = []

    @property
    def onnx(self) -> Any:
        from nnconv.formats.onnx import editing

        return editing

    @property
    def bodies(self) -> Any:
        from nnconv.formats.onnx import bodies

        return bodies

    def tensors(self) -> dict[str, Value]:
        graph = self.graph
        named = {v.label.name: v for node in graph for v in node.outputs if v.label}
        return named | {port.name: value for port, value in zip(graph.output_ports, graph.outputs)}

    def layers(self) -> dict[str, Node]:
        return {node.name: node for node in self.graph if node.origins and node.op is not DELETED}

    def tensor(self, name: str) -> Value:
        """By its own name, or else by that of the layer that makes it."""
        tensors, layers = self.tensors(), self.layers()
        if name in tensors:
            return tensors[name]
        if name in layers:
            return layers[name].output
        raise EditError(f"there is no tensor {name!r}.{did_you_mean(name, tensors | layers)}")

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
        return self.bodies.names_in_bodies(self.graph) if self.is_onnx else set()

    def spare_name(self, wanted: str) -> str:
        taken = self.tensors().keys() | self.layers().keys() | self._inner_names
        return next(n for i in range(len(taken) + 1) if (n := f"{wanted}{i or ''}") not in taken)

    def new_origin(self, name: str, kind: str) -> Origin:
        if not name or name in self.layers():
            raise EditError(f"the layer name {name!r} is taken" if name else "a layer needs a name")
        self.graph.info.source_layers += 1
        return Origin(max(node.position for node in self.graph) + 1, name, kind)

    def add_output(self, value: Value) -> None:
        graph, name = self.graph, name_of(value)
        if name in [port.name for port in graph.output_ports]:
            raise EditError(f"{name!r} is an output already")
        port = Port(name, name, has_batch=True)
        graph.set_outputs([*graph.outputs, value], [*graph.output_ports, port])

    def drop_outputs(self, is_dropped: Callable[[Value, Port], bool]) -> None:
        graph = self.graph
        kept = [end for end in zip(graph.outputs, graph.output_ports) if not is_dropped(*end)]
        graph.set_outputs([value for value, _ in kept], [port for _, port in kept])
