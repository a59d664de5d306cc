"""The graph as text, one node to a line."""

from __future__ import annotations

from typing import Any

from nnconv.errors import printable
from nnconv.ir.graph import Graph
from nnconv.ir.node import CONSTANT, INPUT, OUTPUT, Node, Value

_MAX_SHOWN_ELEMENTS = 4
_MAX_ATTR_LENGTH = 120


def dump(graph: Graph) -> str:
    names: dict[Value, str] = {}
    lines = []

    def operand(value: Value) -> str:
        const = value.const
        if const is None:
            return names[value]
        return str(const.numpy().tolist()) if const.size <= _MAX_SHOWN_ELEMENTS else repr(const)

    for node in graph.sorted():
        if node.op is CONSTANT:
            continue
        if node.op is OUTPUT:
            ports = zip(graph.output_ports, node.inputs)
            lines.append("return " + ", ".join(f"{p.name!r}: {operand(v)}" for p, v in ports))
            continue
        for value in node.outputs:
            names[value] = f"%{len(names)}"
        results = ", ".join(f"{names[value]}: {value.type}" for value in node.outputs)
        arguments = ", ".join([*map(operand, node.inputs), *_attributes(node)])
        sources = ", ".join(repr(origin.name) for origin in node.origins if node.op is not INPUT)
        lines.append(f"{results} = {node.op}({arguments})" + (sources and f"  # {sources}"))
    # The names of ops, attributes and sizes come from the model too.
    return "\n".join(map(printable, lines))


def _attributes(node: Node) -> list[str]:
    if node.op is INPUT:
        return [repr(node.attrs["port"].name)]
    defaults = node.op.defaults
    return [
        f"{name}={_shortened(value)}"
        for name, value in node.attrs.items()
        if name not in defaults or repr(defaults[name]) != repr(value)
    ]


def _shortened(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= _MAX_ATTR_LENGTH else text[:_MAX_ATTR_LENGTH] + "..."
