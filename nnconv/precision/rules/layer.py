"""What a rule is given, and the table of rules."""

from __future__ import annotations

from collections.abc import Callable

from nnconv import ops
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
        value = self.node.inputs[position]
        return value.const or _dequantised(value) or Strided(self[position][0])

    def bias(self, position: int) -> Array:
        return self[position][0].ravel()


def _dequantised(value: Value) -> Tensor | None:
    """A weight of symmetric integers, which stays lazy."""
    if value.op is not ops.Dequantize:
        return None
    integers, scale, _ = (operand.const for operand in value.producer.inputs)
    if integers is None or scale is None:
        return None
    trailing = [1] * (value.rank - 1 - value.producer.attrs["axis"])
    return integers.as_float32().scaled(scale.numpy().reshape(-1, *trailing))


Rule = Callable[..., "Array | list[Array]"]
RULES: dict[Op, Rule] = {}


def rule(*matches: Op) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(matches, function))
        return function

    return register
