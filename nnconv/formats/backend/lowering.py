"""The table in which a target says how it spells each core op."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from nnconv.errors import ModelError, UnsupportedError
from nnconv.ir import Graph, Node, Op, Trait, Value
from nnconv.ops import Builder
from nnconv.rewrite import Replacement, Rule, raise_refusals

Lowering = Callable[..., Value | Sequence[Value]]
Function = TypeVar("Function", bound=Lowering)


class Lowerings(dict[Op, Lowering]):
    def __init__(self, runtime: str, has_empty_tensors: bool = False) -> None:
        self.runtime, self.has_empty_tensors = runtime, has_empty_tensors
        self.rules: list[Rule] = []

    def lowers(self, *lowered: Op) -> Callable[[Function], Function]:
        """Declare `function(net, node, *operands, **attrs)`, which gives the outputs."""

        def register(function: Function) -> Function:
            self.update(dict.fromkeys(lowered, function))
            return function

        return register

    def respells(
        self, *matches: Op | Trait
    ) -> Callable[[Callable[[Node, Builder], Replacement]], Rule]:
        """Declare a rewrite rule for the cases of an op that its lowering does not cover."""

        def register(function: Callable[[Node, Builder], Replacement]) -> Rule:
            self.rules.append(Rule(function, matches))
            return self.rules[-1]

        return register

    def apply(self, net: Any, node: Node) -> Sequence[Value] | None:
        """None for a node that was never lifted: it, or a layer before it, says why."""
        if node.op in self:
            if not self.has_empty_tensors and all(map(_is_empty, node.outputs)):
                raise UnsupportedError(f"{self.runtime} has no empty tensors")
            try:
                results = self[node.op](net, node, *node.inputs, **node.attrs)
            except OverflowError as error:
                raise UnsupportedError(f"it has a number too large for {self.runtime}") from error
            return [results] if isinstance(results, Value) else results
        if node.op.domain:
            return None
        raise UnsupportedError(f"{self.runtime} has no layer for {node.op}")

    def lower_node(self, net: Any, node: Node) -> bool:
        """Bind the node's outputs in `net`, and say whether that worked.

        If not, `net.stand_in` lets the layers after this one show their own problems.
        """
        net.origins = node.origins
        try:
            results = None if node.refusal else self.apply(net, node)
        except (UnsupportedError, ModelError) as error:
            node.refusal, results = error, None
        if results is None:
            net.stand_in(node)
            return False
        for value, result in zip(node.outputs, results):
            net.bind(value, result)
        return True


def _is_empty(value: Value) -> bool:
    return 0 in (value.type.shape or ())


def raise_failures(core: Graph, failed: Sequence[Node]) -> None:
    raise_refusals(core)
    if failed:
        raise UnsupportedError(f"the types of the inputs of layer {failed[0].name!r} are unknown")
