"""The graph as text, one node to a line."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from nnconv.errors import NnconvError, printable
from nnconv.ir.model import Port, plain_port
from nnconv.ir.node import CONSTANT, INPUT, Label, Node, Origin, Value
from nnconv.ir.text.literals import MAX_INLINE_ELEMENTS, OFFSET, Literals
from nnconv.ir.text.notation import (
    FORMAT_NAME,
    VERSION,
    Call,
    is_anonymous,
    is_plain_name,
    notation_of,
)

if TYPE_CHECKING:
    from nnconv.ir.graph import Graph
    from nnconv.tensor import Tensor

_MAX_NAME_LENGTH = 48


class Dump:
    """`text`, and the `chunks` of the file called `weights` that it refers to.

    A `brief` one has only the ops and how they connect, with `types` and `names` as asked.
    """

    def __init__(
        self,
        graph: Graph,
        weights: str | None = None,
        *,
        brief: bool = False,
        types: bool = True,
        names: bool = True,
    ) -> None:
        self._graph, self._brief, self._types, self._has_names = graph, brief, types, names
        self._notation = notation_of(graph)
        self._literals = Literals(self._notation, brief, weights is not None)
        self._names: dict[Value, str] = {}
        self._taken: set[str] = set()
        self._repeats: Counter[str] = Counter()
        self._holders: dict[Tensor, str] = {}
        """The first constant that has each tensor."""
        self._position = 0
        self._lines: list[str] = []

        nodes = graph.sorted()[:-1]
        originals = [] if brief else list(self._notation.originals())
        self._uses = Counter(value for node in graph for value in node.inputs)
        self._uses.update(value for original in originals for value in original.operands)
        constants = {node.output for node in nodes if node.op is CONSTANT}.union(self._uses)
        self._tensors = Counter(value.const for value in constants)
        for node in nodes:
            if not self._is_inline(node):
                self._statement(node, node.inputs)
        outputs = [*map(self._output, graph.outputs, graph.output_ports)]
        self._lines.append(f"return {', '.join(outputs)}".rstrip())
        if originals:
            self._lines.append("# These are written back if no pass changes what they came to.")
        for node, operands, results in originals:
            own = ", ".join("None" if value is None else self._names[value] for value in results)
            self._statement(node, operands, f"original_of({own})")

        facts = [] if brief else self._facts()
        offsets, self.chunks, size = self._literals.weights.layout()
        if weights and size:
            facts += self._literals.keywords({"weights": weights, "weights_size": size})
        self.fault = self._literals.fault
        """Why the text cannot be parsed, if it cannot."""
        if self.fault and not brief:
            facts.insert(0, f"incomplete={self.fault!r}")
        header = [f"model(version={VERSION}, {', '.join(facts)})"] if facts else []
        text = "\n".join([*header, *self._lines])
        self.text = re.sub(rf"{OFFSET}(\d+){OFFSET}", lambda m: str(offsets[int(m[1])]), text)

    def _facts(self) -> list[str]:
        graph, info = self._graph, self._graph.info
        facts: dict[str, Any] = {}
        if graph.target:
            facts["target"] = graph.target.name
            if graph.target.release:
                facts["release"] = graph.target.release
            facts["source"] = "" if info.source_format == FORMAT_NAME else info.source_format
            facts |= {"layers": info.source_layers, "needs_layout": info.needs_layout}
            facts["unlifted"] = not graph.is_lifted
        facts |= {"metadata": info.metadata, "notes": info.notes}
        facts["detail"] = self._notation.model_detail()
        if graph.core is not None:
            self._literals.lacks("the graph is lowered already")
        return self._literals.keywords({key: fact for key, fact in facts.items() if fact})

    def _is_inline(self, node: Node) -> bool:
        if node.op is not CONSTANT or self._uses[node.output] > 1:
            return False
        if self._brief:
            return node.is_used
        has_more = node.output.label or node.origins or node.detail or self._is_shared(node)
        return self._uses[node.output] == 1 and not has_more

    def _is_shared(self, constant: Node) -> bool:
        tensor = constant.attrs["value"]
        return not self._brief and tensor.size > MAX_INLINE_ELEMENTS and self._tensors[tensor] > 1

    def _operand(self, value: Value) -> str:
        if value not in self._names:
            if self._is_inline(value.producer):
                return self._literals.text(value.const)
            self._statement(value.producer, ())  # an original's operand that no core op reads
        return self._names[value]

    def _statement(self, node: Node, inputs: Sequence[Value], *more: str) -> None:
        literals = self._literals
        operands = [*map(self._operand, inputs)]
        names = [*map(self._name, node.outputs)]
        literals.declares_sizes = node.op is INPUT
        literals.rank = len(inputs[0].type.shape or ()) if inputs else 0
        is_typed = self._types or node.op.infer is None
        if node.op is CONSTANT and node.detail is None:
            is_typed = False
        typed = [f"{n}: {literals.type(v.type)}" for n, v in zip(names, node.outputs) if is_typed]
        parts = [self._expression(node, operands, names)]
        literals.declares_sizes = False
        if not self._brief:
            parts += [*self._provenance(node, names), *more]
        if node.refusal:
            literals.lacks(f"layer {node.name!r} cannot be converted")
        if len(typed) == 1:
            names = typed
        else:
            self._lines += typed
        self._lines.append(f"{', '.join(names) or '()'} = {' @ '.join(parts)}")

    def _expression(self, node: Node, operands: list[str], names: list[str]) -> str:
        literals, op = self._literals, node.op
        if op is INPUT:
            port = self._port("Input", node.attrs["port"], node.output, names[0])
            return literals.text(port)
        if op.infer is not None:
            return f"{op.name}({', '.join(operands + literals.attributes(op, node.attrs))})"
        own = None
        if not self._brief and (op is not CONSTANT or node.detail is not None):
            own = self._notation.attributes_of(node)
        if own is not None:
            keywords = literals.keywords(own)
        elif op is CONSTANT:
            return self._constant(node, names[0])
        else:
            literals.lacks(f"layer {node.name!r} is a {op}, which is no core op")
            keywords = [f"{printable(k)}={literals.shown(v)}" for k, v in node.attrs.items()]
        domain = op.domain or self._graph.info.source_format
        kind = f"{domain}.{op.name}" if is_plain_name(op.name) else f"{domain}[{op.name!r}]"
        return f"{kind}({', '.join(operands + keywords)})"

    def _constant(self, node: Node, name: str) -> str:
        tensor = node.attrs["value"]
        if self._is_shared(node) and self._holders.setdefault(tensor, name) != name:
            return f"Constant({self._holders[tensor]})"
        return self._literals.text(tensor)

    def _port(self, kind: str, port: Port, value: Value, name: str) -> Call:
        usual = plain_port(port.name, value.type.shape)
        fields = zip(Port._fields, port, usual)
        unusual = {} if self._brief else {key: own for key, own, plain in fields if own != plain}
        return Call(kind, [] if port.name == name else [port.name], unusual)

    def _output(self, value: Value, port: Port) -> str:
        operand, literals = self._operand(value), self._literals
        _, name, unusual = self._port("Output", port, value, operand)
        if not unusual and not (name and self._has_names):
            return operand
        return f"Output({', '.join([operand, *map(repr, name), *literals.keywords(unusual)])})"

    def _provenance(self, node: Node, names: Sequence[str]) -> list[str]:
        """Where it is not what the parser would take it to be."""
        call, marks = self._literals.call, []
        usual = usual_origins(node.op.name, names[0] if names else "_", self._position)
        if node.origins != usual:
            marks += [call("layer", o.name, o.kind, o.position) for o in node.origins]
            marks = marks or ["layer()"]
        position = node.origins[0].position if node.origins else self._position
        if node.op is not CONSTANT:
            if node.position != position:
                marks.append(call("position", node.position))
            self._position = node.position
        for value, name in zip(node.outputs, names):
            if value.label and value.label != Label(name):
                keywords = {"result": value.index} if value.index else {}
                parts = value.label if value.label.axes is not None else [value.label.name]
                marks.append(call("label", *parts, **keywords))
        if node.op.infer is not None and not self._infers_its_types(node):
            marks.append("as_typed()")
        return marks

    def _infers_its_types(self, node: Node) -> bool:
        """A pass may leave another formula for the same size."""
        try:
            return node.op.apply(node.inputs, node.attrs)[1] == [v.type for v in node.outputs]
        except (NnconvError, TypeError, ValueError, IndexError):
            return False  # a broken graph is the one that most needs to be printed

    def _name(self, value: Value) -> str:
        node, wanted = value.producer, value.label and value.label.name
        if self._brief and node.op is INPUT:
            wanted = node.attrs["port"].name
        elif not self._has_names:
            wanted = None
        elif self._brief and wanted is None and node.origins:
            suffix = f"_{node.op.name.lower()}"
            wanted = node.name.removesuffix(suffix) + suffix
        stem = ""
        if wanted is not None:
            stem = re.sub(r"\W+", "_", wanted, flags=re.ASCII)[-_MAX_NAME_LENGTH:]
            if not is_plain_name(stem) or is_anonymous(stem):
                stem = f"v{stem}"
        name = stem
        while not name or name in self._taken:
            self._repeats[stem] += 1
            name = f"{stem}_{self._repeats[stem]}"
        self._taken.add(name)
        self._names[value] = name
        return name


def usual_origins(kind: str, name: str, last_position: int) -> tuple[Origin, ...]:
    """For a line that names no layer."""
    if kind == CONSTANT.name or is_anonymous(name):
        return ()
    return (Origin(0 if kind == INPUT.name else last_position + 1, name, kind),)
