"""Lifts the nodes of any source format with that format's table of rules."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic

from nnconv import rewrite
from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.frontend.rules import AnyRule, LiftRule, RuleTable, plain_errors
from nnconv.ir import Graph, Node, Shape, Target, Value
from nnconv.ops import Builder
from nnconv.passes.general.fold import FoldingBuilder
from nnconv.sizes import at_most


def folding(build: Builder) -> Builder:
    """The same builder, but computing constants and sizes at once."""
    folder = FoldingBuilder(build.graph, build.origins)
    folder.made = build.made
    return folder


def run_rule(
    rule: LiftRule, layer: Any, build: Builder, inputs: Sequence[Any], options: Mapping[str, Any]
) -> list[Value]:
    build = folding(build) if rule.folds else build
    result = rule.function(layer, build, *inputs, **rule.read(options))
    return [result] if isinstance(result, Value) else list(result)


class Lifter(Generic[AnyRule]):
    """`Lifter(rules).lift` gives each rule its node, with the node's attributes as options.

    A format overrides those steps of `lift_node` in which it differs.
    """

    malformed = "its options or inputs are malformed"

    def __init__(self, rules: RuleTable[AnyRule]) -> None:
        self.rules = rules

    def lift(self, graph: Graph, target: Target | None) -> Graph:
        return rewrite.lift(graph, target, self.lift_node)

    def lift_node(
        self, node: Node, counterpart: Callable[[Value], Value], build: Builder
    ) -> Sequence[Value | None] | None:
        inputs = [counterpart(value) for value in self.inputs_of(node)]
        with plain_errors(self.malformed):
            if (rule := self.find_rule(node.op.name)) is None:
                raise UnsupportedError(self.why_no_rule(node))
            self.check_options(rule, node)
            if not self.is_ready(node, build, inputs):
                return None
            results = self.apply(rule, node, build, inputs)
        self.check_results(node, build, inputs, results)
        return results

    def inputs_of(self, node: Node) -> Sequence[Value]:
        """The operands that rules take as values. Weights may reach them through the layer."""
        return node.inputs

    def find_rule(self, kind: str) -> AnyRule | None:
        return self.rules.find(kind)

    def why_no_rule(self, node: Node) -> str:
        return "nnconv has no rule for this kind of layer"

    def check_options(self, rule: AnyRule, node: Node) -> None:
        rule.check(node.attrs)

    def is_ready(self, node: Node, build: Builder, inputs: list[Value]) -> bool:
        """Not if it follows a refused node, whose types are unknown."""
        return all(value.type.shape is not None for value in inputs)

    def apply(self, rule: AnyRule, node: Node, build: Builder, inputs: list[Value]) -> list[Value]:
        return run_rule(rule, node, build, inputs, node.attrs)

    def recorded_inputs(self, node: Node) -> tuple[Shape, ...] | None:
        """If the node's types are the file's records: the input shapes that they are for."""
        return None

    def check_results(
        self, node: Node, build: Builder, inputs: list[Value], results: list[Value]
    ) -> None:
        if len(results) != len(node.outputs):
            raise ModelError(f"it has {len(node.outputs)} outputs, but makes {len(results)}")
        is_as_recorded = tuple([value.shape for value in inputs]) == self.recorded_inputs(node)
        for result, output in zip(results, node.outputs):
            shape = list(result.shape)
            if any(at_most(size, 0) for size in shape):
                raise ModelError(f"its result would have the shape {shape}")
            if is_as_recorded and result.shape != output.shape:
                raise ModelError(f"it gives {shape}, but the model records {list(output.shape)}")
