"""Turns a legal graph of core ops into a graph of ONNX nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nnconv import ops
from nnconv.formats.backend.lowering import Function, Lowerings
from nnconv.formats.onnx.file.nodes import DOMAIN, opset_of
from nnconv.formats.onnx.lower.emitter import Emitter
from nnconv.ir import Graph, Node, Op, Value
from nnconv.rewrite import raise_refusals

FIRST_OPSETS: dict[Op, int] = {}


class _Emitter(Emitter):
    def stand_in(self, node: Node) -> None:
        for value, missing in zip(node.outputs, self.multi_node("Missing", len(node.outputs))):
            self.bind(value, missing)


class _Spellings(Lowerings):
    def apply(self, out: Emitter, node: Node) -> Sequence[Value] | None:
        if node.op.domain == DOMAIN:
            inputs, types = map(out.value, node.inputs), [value.type for value in node.outputs]
            kept = out.graph.add(node.op, inputs, node.attrs, types, node.origins, node.detail)
            return kept.outputs
        out.require(FIRST_OPSETS.get(node.op, 1), node.op.name)
        results = super().apply(out, node)
        return results and [out.value(value) for value in results]


SPELLINGS = _Spellings("ONNX", has_empty_tensors=True)
RESPELLINGS, respells = SPELLINGS.rules, SPELLINGS.respells


def spells(*spelt: Op, since: int = 1) -> Callable[[Function], Function]:
    """Declare `function(out, node, *operands, **attrs)`. Below opset `since`, the op expands."""
    FIRST_OPSETS.update(dict.fromkeys(spelt, since))
    return SPELLINGS.lowers(*spelt)


def is_in_opset(graph: Graph, op: Op) -> bool:
    return FIRST_OPSETS[op] <= opset_of(graph)


def lower(core: Graph) -> Graph:
    if not core.is_lifted:
        return core
    graph = Graph(core.info, core.target)
    out = _Emitter(graph, opset_of(core))
    for value, port in zip(core.inputs, core.input_ports):
        out.bind(value, graph.add_input(port, value.type, value.producer.origins))
    for node in core.sorted()[:-1]:
        if node.op not in (ops.Input, ops.Constant, ops.Sizes):
            SPELLINGS.lower_node(out, node)
    raise_refusals(core)
    graph.set_outputs(map(out.value, core.outputs), core.output_ports)
    graph.erase_dead()
    return graph
