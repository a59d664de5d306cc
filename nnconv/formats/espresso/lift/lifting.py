"""Gives Espresso's rules their layers, and their results the ranks that the model records."""

from __future__ import annotations

from collections.abc import Sequence

from nnconv import ops
from nnconv.formats.espresso.lift import rules  # noqa: F401
from nnconv.formats.espresso.lift.registry import LAYER_RULES, EspressoLayer, EspressoRule
from nnconv.formats.frontend.lifter import Lifter, folding, run_rule
from nnconv.ir import FLOAT32, Node, Shape, Value
from nnconv.ir.types import with_rank
from nnconv.ops import Builder


class _EspressoLifter(Lifter[EspressoRule]):
    malformed = "its keys or inputs are malformed"

    def inputs_of(self, node: Node) -> Sequence[Value]:
        return node.inputs[: len(node.detail.recorded_shapes)]

    def recorded_inputs(self, node: Node) -> tuple[Shape, ...]:
        return node.detail.recorded_shapes

    def why_no_rule(self, node: Node) -> str:
        return "the meaning of this type of layer is not known"

    def apply(
        self, rule: EspressoRule, node: Node, build: Builder, inputs: list[Value]
    ) -> list[Value]:
        recorded, roles = node.detail
        tensors = [value.producer.attrs["value"] for value in node.inputs[len(recorded) :]]
        weights = dict(zip(roles, tensors))
        is_resized = tuple([value.shape for value in inputs]) != recorded
        shapes = [value.shape for value in node.outputs]
        readers = [user.op for value in node.outputs for user in value.users]
        layer = EspressoLayer(node.attrs, weights, shapes, recorded, is_resized, readers)
        if inputs and all(ops.sizes_of(value) is not None for value in inputs):
            build = folding(build)  # for the reshape that reads this arithmetic on shapes
        results = run_rule(rule, layer, build, inputs, node.attrs)
        return [
            build.reshape(build.cast(y, FLOAT32), _at_rank(y.shape, len(shape)))
            for y, shape in zip(results, shapes, strict=True)
        ]


def _at_rank(shape: Shape, rank: int) -> Shape:
    while len(shape) > rank and shape[0] == 1:
        shape = shape[1:]
    return with_rank(shape, rank)


lift = _EspressoLifter(LAYER_RULES).lift


def supported() -> dict[str, list[str]]:
    return {"layers": list(LAYER_RULES)}
