"""Names the values and nodes of a graph, keeping the source's wherever they still hold."""

from __future__ import annotations

from nnconv.formats.backend.naming import UniqueNames
from nnconv.formats.onnx.file.encoding import as_utf8
from nnconv.formats.onnx.file.nodes import ModelDetail, inner_names
from nnconv.ir import CONSTANT, Graph, Node, Value


def _clean(name: str) -> str:
    return as_utf8(name) or "_"


class Naming:
    def __init__(self, graph: Graph) -> None:
        self.values: dict[Value, str] = {}
        self.aliases: dict[Value, list[str]] = {}
        """Further names that a value must have, each of which takes an Identity."""
        self.nodes: dict[Node, str] = {}
        self._names = UniqueNames(_clean)
        self._halves: dict[str, str] = {}
        nodes = [node for node in graph if node.detail is not None]

        ends = zip([*graph.inputs, *graph.outputs], graph.input_ports + graph.output_ports)
        graph.rename_ports([self._insist(value, port.name) for value, port in list(ends)])
        for node in nodes:
            for value, name in zip(node.inputs[::-1], node.detail.captured[::-1]):
                self._insist(value, name)
        inner = [name for node in nodes for name in inner_names(node.detail.proto)]
        # A later value may share a name with one in a subgraph, until a pass moves it forward.
        if graph.is_lifted:
            for name in inner:
                self._names.claim(name)
        values = [value for node in graph for value in node.outputs if value not in self.values]
        for value in values:
            if value.label and (value.label.axes or ()) == tuple(sorted(value.label.axes or ())):
                self.values[value] = self._names.claim(value.label.name)
        for name in inner:
            self._names.claim(name)
        for value in values:
            if value not in self.values:
                self.values[value] = self._names.claim(_made_up(value))
        self._name_nodes(nodes, isinstance(graph.info.detail, ModelDetail))

    def half_name(self, name: str) -> str:
        if name not in self._halves:
            self._halves[name] = self._names.claim(f"{name}:fp16")
        return self._halves[name]

    def _insist(self, value: Value, wanted: str) -> str:
        if wanted == self.values.get(value) or wanted in self.aliases.get(value, ()):
            return wanted
        name = self._names.claim(wanted)
        if self.values.setdefault(value, name) != name:
            self.aliases.setdefault(value, []).append(name)
        return name

    def _name_nodes(self, nodes: list[Node], from_onnx: bool) -> None:
        """The source's own nodes stay as they are, unnamed ones too."""
        names = UniqueNames(_clean)
        new = [node for node in nodes if node.detail.is_new]
        if from_onnx and new:
            for node in nodes:
                names.claim(node.detail.proto.name)
        # A layer's name goes to the node that does its work, not to a transpose around it.
        for node in sorted(new, key=lambda node: node.op.name in ("Transpose", "Reshape")):
            self.nodes[node] = names.claim(node.name)


def _made_up(value: Value) -> str:
    if value.op is CONSTANT:
        user, position = next(iter(value.uses), (value.producer, 0))
        return f"{user.name}:in{position}"
    return f"{value.producer.name}:{value.op.name}"
