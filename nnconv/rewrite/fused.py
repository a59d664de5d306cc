"""Shows a rule the layer and the activation inside an `Activated`, as if they were never fused."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from nnconv import ops
from nnconv.ir import Node, Op, Trait, Value
from nnconv.ops import Builder
from nnconv.rewrite.rewriter import checked_replacement

Apply = Callable[[Node, Builder], Any]


def through_fusion(apply: Apply, matches: Callable[[Op], bool]) -> Apply:
    """The activation is put back on what the rule gives, so no rule can lose it or fold past it."""

    @wraps(apply)
    def apply_inside(node: Node, build: Builder) -> Any:
        if node.op is not ops.Activated:
            return apply(node, build)
        if not any(step and matches(step.op) for step in ops.steps_of(node)):
            return None
        with _unfused(node, build) as (layer, activation):
            for part in (layer, activation):
                if matches(part.op) and (result := apply(part, build)) is not None:
                    (y,) = checked_replacement(part.outputs, result, "it")
                    return _fused(build, build.like(activation, y) if part is layer else y)
        return None

    return apply_inside


@contextmanager
def _unfused(node: Node, build: Builder) -> Iterator[tuple[Node, Node]]:
    """The two parts take the node's place, so that each value has the users that it would."""
    graph, operands, uses = build.graph, node.inputs, list(node.output.uses)
    first, second = node.attrs["layer"], node.attrs["activation"]
    (inner,) = build.emit(first.op, operands, first.attrs)
    (outer,) = build.emit(second.op, [inner], second.attrs)

    def rewire(inputs: tuple[Value, ...], result: Value) -> None:
        was_watching, graph.rewrites.is_watching = graph.rewrites.is_watching, False
        graph.update(node, inputs)
        graph.redirect([(use, result) for use in uses])
        graph.rewrites.is_watching = was_watching

    rewire((), outer)
    try:
        yield inner.producer, outer.producer
    finally:
        rewire(operands, node.output)


def _fused(build: Builder, y: Value) -> Value:
    """One node again, if `y` is an activation of a new layer that the target can fuse."""
    activation, target = y.producer, build.graph.target
    if len(activation.inputs) != 1 or Trait.ELEMENTWISE not in y.op.traits or target is None:
        return y
    layer = activation.inputs[0].producer
    is_new_layer = Trait.WEIGHTED in layer.op.traits and layer in build.made
    if not is_new_layer or not target.can_fuse(layer, activation):
        return y
    steps = ops.Step(layer.op, layer.attrs), ops.Step(activation.op, activation.attrs)
    return ops.with_steps(build, *steps, *layer.inputs)
