"""What a rule is given, and the table of rules."""

from __future__ import annotations

from collections.abc import Callable

from nnconv.ir import Node, Op, Value
from nnconv.precision.miniature import sizes_of
from nnconv.precision.rounding import Rounding
from nnconv.tensor import Strided, Tensor
from nnconv.tensor.half import Array


class Layer:
    """A node as a rule sees it."""

    def __init__(self, node: Node, operand: Callable[[Value], Array], rounding: Rounding) -> None:
        self.node, self.rounding, self._operand = node, rounding, operand

    def __getitem__(self, position: int) -> Array:
        return self._operand(self.node.inputs[position])

    def sizes(self, position: int = 0) -> tuple[int, ...]:
        return sizes_of(self.node.inputs[position])

    def weight(self, position: int) -> Tensor:
        return self.node.inputs[position].const or Strided(self[position][0])

    def bias(self, position: int) -> Array:
        return self[position][0].ravel()


Rule = Callable[..., "Array | list[Array]"]
RULES: dict[Op, Rule] = {}


def rule(*matches: Op) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(matches, function))
        return function

    return register
