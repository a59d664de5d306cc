"""Turns a legal graph of core ops into a graph of ONNX nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.onnx.emitter import Emitter
from nnconv.formats.onnx.nodes import DOMAIN, opset_of
from nnconv.ir import Graph, Node, Op, Value
from nnconv.rewrite import Replacement, Rule, raise_refusals

Spelling = TypeVar("Spelling", bound=Callable[..., Value | Sequence[Value]])

SPELLINGS: dict[Op, Callable[..., Value | Sequence[Value]]] = {}
FIRST_OPSETS: dict[Op, int] = {}
RESPELLINGS: list[Rule] = []


def spells(*spelt: Op, since: int = 1) -> Callable[[Spelling], Spelling]:
    """Declare `function(out, node, *operands, **attrs)`. Below opset `since`, the op expands."""

    def register(function: Spelling) -> Spelling:
        SPELLINGS.update(dict.fromkeys(spelt, function))
        FIRST_OPSETS.update(dict.fromkeys(spelt, since))
        return function

    return register


def is_in_opset(graph: Graph, op: Op) -> bool:
    return FIRST_OPSETS[op] <= opset_of(graph)


def respells(*matches: Op) -> Callable[[Callable[[Node, ops.Builder], Replacement]], Rule]:
    """Declare a rewrite rule for the cases of an op that its spelling does not cover."""

    def register(function: Callable[[Node, ops.Builder], Replacement]) -> Rule:
        RESPELLINGS.append(Rule(function, matches))
        return RESPELLINGS[-1]

    return register


def lower(core: Graph) -> Graph:
    if not core.is_lifted:
        return core
    graph = Graph(core.info, core.target)
    out = Emitter(graph, opset_of(core))
    for value, port in zip(core.inputs, core.input_ports):
        out.bind(value, graph.add_input(port, value.type, value.producer.origins))
    for node in core.sorted()[:-1]:
        if node.op in (ops.Input, ops.Constant, ops.Sizes):
            continue
        out.origins = node.origins
        try:
            results = _lower_node(out, node)
        except UnsupportedError as error:
            node.refusal = node.refusal or error
            results = out.multi_node("Missing", len(node.outputs))
        for value, result in zip(node.outputs, results):
            out.bind(value, result)
    raise_refusals(core)
    graph.set_outputs(map(out.value, core.outputs), core.output_ports)
    graph.erase_dead()
    return graph


def _lower_node(out: Emitter, node: Node) -> Sequence[Value]:
    if node.op.domain == DOMAIN:
        inputs, types = map(out.value, node.inputs), [value.type for value in node.outputs]
        return out.graph.add(node.op, inputs, node.attrs, types, node.origins, node.detail).outputs
    if node.op.domain or node.refusal:
        return out.multi_node("Missing", len(node.outputs))  # it, or a layer before it, says why
    if node.op not in SPELLINGS:
        raise UnsupportedError(f"ONNX has no op for {node.op}")
    out.require(FIRST_OPSETS[node.op], node.op.name)
    results = SPELLINGS[node.op](out, node, *node.inputs, **node.attrs)
    return [out.value(value) for value in ([results] if isinstance(results, Value) else results)]
