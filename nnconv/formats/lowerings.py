"""The table in which a target says how it spells each core op."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from nnconv.ir import Node, Op, Trait, Value
from nnconv.ops import Builder
from nnconv.rewrite import Replacement, Rule

Lowering = Callable[..., Value | Sequence[Value]]
Function = TypeVar("Function", bound=Lowering)


class Lowerings(dict[Op, Lowering]):
    def __init__(self) -> None:
        self.rules: list[Rule] = []

    def lowers(self, *lowered: Op) -> Callable[[Function], Function]:
        """Declare `function(net, node, *operands, **attrs)`, which gives each output's counterpart."""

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
