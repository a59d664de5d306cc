"""Lifts a format whose reader builds core ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nnconv import rewrite
from nnconv.ir import Graph, Node, Target, Value
from nnconv.ops import Builder


def lift(source: Graph, target: Target | None) -> Graph:
    return rewrite.lift(source, target, _rebuild)


def _rebuild(node: Node, counterpart: Callable[[Value], Value], build: Builder) -> Sequence[Value]:
    return build.emit(node.op, [*map(counterpart, node.inputs)], node.attrs)
