"""Gives PyTorch's rules their arguments, and checks the results against the file's records."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from nnconv import ops
from nnconv.errors import ModelError, OptionError, UnsupportedError
from nnconv.formats.frontend.lifter import Lifter, folding, run_rule
from nnconv.formats.frontend.rules import plain_errors
from nnconv.formats.pt2.file.aliases import out_of_place, viewed_operand
from nnconv.formats.pt2.file.calls import CHANGING_BUFFER, WRITE_BACK, Call, Slot
from nnconv.formats.pt2.file.ports import SizeRange
from nnconv.formats.pt2.lift import rules  # noqa: F401
from nnconv.formats.pt2.lift.operands import tensor
from nnconv.formats.pt2.lift.registry import OP_RULES, SUBJECTS, TorchNode, TorchRule
from nnconv.formats.pt2.lift.views import written_back
from nnconv.ir import Graph, Node, Size, Target, Value
from nnconv.ops import Builder
from nnconv.sizes import depends_on_data, is_fixed, is_static


class _TorchLifter(Lifter[TorchRule]):
    malformed = "its arguments are malformed"

    def lift(self, graph: Graph, target: Target | None) -> Graph:
        lifted = super().lift(graph, target)
        shapes = {port.source_name: x.shape for port, x in zip(graph.input_ports, graph.inputs)}
        free: dict[Size, SizeRange] = {}
        for limit in graph.info.detail:
            if len(shape := shapes.get(limit.input, ())) <= limit.axis:
                continue
            if not is_fixed(size := shape[limit.axis]):
                free.setdefault(size, limit)
            elif not limit.low <= size <= (limit.high or size):
                raise OptionError(f"it was exported for {limit}, and not for {size}")
        for limit in free.values():
            lifted.info.note(f"it was exported for {limit}, and may be wrong for others")
        return lifted

    def lift_node(
        self, node: Node, counterpart: Callable[[Value], Value], build: Builder
    ) -> Sequence[Value | None] | None:
        if node.op is CHANGING_BUFFER:
            raise UnsupportedError(
                "each call changes this buffer for the next; "
                "make it an input and an output of the model, and export that"
            )
        if node.op is not WRITE_BACK:
            return super().lift_node(node, counterpart, build)
        kind, result, _ = node.detail.view
        *inputs, new = map(counterpart, node.inputs)
        if (rule := self.find_rule(kind)) is None:
            raise UnsupportedError(
                f"it changes a tensor in place through {kind}, which has no rule"
            )
        if not self.is_ready(node, build, [*inputs, new]):
            return None
        with plain_errors(self.malformed):
            self.check_options(rule, node)
            at = viewed_operand(kind, result)
            inputs[at] = base = build.Identity(inputs[at])  # so that no step is folded away
            view = self._call(rule, kind, node, build, inputs)[result]
            return [written_back(folding(build), base, view, new)]

    def find_rule(self, kind: str) -> TorchRule | None:
        return self.rules.find(kind) if kind in self.rules else self.rules.find(out_of_place(kind))

    def why_no_rule(self, node: Node) -> str:
        if node.op.name.startswith("higher_order."):
            return "control flow and other calls of subgraphs are not supported"
        return "nnconv has no rule for this op; a plug-in can add one with @nnconv.torch_op"

    def check_options(self, rule: TorchRule, node: Node) -> None:
        rule.check({**node.attrs, **node.detail.slots})
        if any(value.type.dtype is None for value in node.outputs):
            raise UnsupportedError("it gives complex numbers or float8")

    def is_ready(self, node: Node, build: Builder, inputs: list[Value]) -> bool:
        return all(x.type.shape is not None and x.type.dtype is not None for x in inputs)

    def apply(
        self, rule: TorchRule, node: Node, build: Builder, inputs: list[Value]
    ) -> list[Value]:
        results = self._call(rule, node.op.name, node, build, inputs)
        if any(value.uses for value in node.outputs[len(results) :]):
            raise UnsupportedError(f"only the first {len(results)} of its results can be converted")
        if rule.gives_number:
            return results
        pairs = zip(results, node.outputs)
        cast = [tensor(folding(build), result, output.dtype) for result, output in pairs]
        return cast + results[len(cast) :]

    def _call(
        self, rule: TorchRule, kind: str, node: Node, build: Builder, inputs: list[Value]
    ) -> list[Value]:
        call: Call = node.detail
        arguments = node.attrs | {key: _filled(own, inputs) for key, own in call.slots.items()}
        first = [arguments.pop(key) for key in SUBJECTS if key in arguments]
        about = TorchNode(
            out_of_place(kind).rpartition(".")[2],
            call.input_types,
            call.view.types if call.view else tuple([value.type for value in node.outputs]),
            tuple([bool(value.uses) for value in node.outputs]),
            call.first_record,
        )
        return run_rule(rule, about, build, first, arguments)

    def check_results(
        self, node: Node, build: Builder, inputs: list[Value], results: list[Value]
    ) -> None:
        """A tensor may be empty here, as the cache is that a decoder starts from."""
        if len(results) > len(node.outputs):
            raise ModelError(f"it has {len(node.outputs)} outputs, but makes {len(results)}")
        for result in results:
            if any(is_fixed(size) and size < 0 for size in result.shape):
                raise ModelError(f"its result would have the shape {list(result.shape)}")
        is_as_exported = tuple([x.type for x in inputs]) == node.detail.input_types
        if is_as_exported and node.attrs == node.detail.attrs:
            for result, output in zip(results, node.outputs):
                if is_static(output.shape) and result.type.contradicts(output.type):
                    raise ModelError(f"it gives {result.type}, but the file records {output.type}")


def _filled(argument: Any, inputs: Sequence[Value]) -> Any:
    """With values for tensors, and with numbers and sizes as such where they are known."""
    if isinstance(argument, list):
        return [_filled(item, inputs) for item in argument]
    if not isinstance(argument, Slot):
        return argument
    value = inputs[argument.position]
    if argument.is_number and value.scalar is not None:
        return value.scalar
    if not argument.is_number or value.dtype.kind != "i":
        return value
    sizes = ops.sizes_of(value)
    if sizes is None or depends_on_data(sizes[0]):
        raise UnsupportedError("it takes a size or index that is only known once the model runs")
    return sizes[0]


LIFTER = _TorchLifter(OP_RULES)
lift = LIFTER.lift
