"""What the passes of `--int8` tell each other. Only the last makes any layer an integer one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from nnconv import Graph, Int8Support, Node, OptionError, Value, ops
from nnconv.sizes import static, typical

if TYPE_CHECKING:
    from nnconv.passes.quantize.agreement import Agreement, Reference
    from nnconv.passes.quantize.statistics import Statistics

Array = np.ndarray[Any, Any]


class Calibration(Protocol):
    """The user's samples, and the target's runtime. It is `graph.info.calibration`."""

    def count(self, graph: Graph) -> int: ...

    def progress(self, text: str) -> None: ...

    def run(
        self,
        graph: Graph,
        values: Sequence[Value],
        samples: Sequence[int],
        summarised: Mapping[int, int] = ...,
    ) -> Iterator[list[Any]]: ...


@dataclass
class Plan:
    support: Int8Support
    calibration: Calibration
    layers: dict[Node, tuple[Value, ...]]
    """Those that could be quantised, in order, with the operands that they were measured with."""
    statistics: dict[Value, Statistics]
    reference: Reference
    rounded: dict[Node, tuple[Array, Array]] = field(default_factory=dict)
    """The integers and scales of the weights that a pass has rounded."""
    corrects_bias: bool = False
    kept: list[Node] = field(default_factory=list)
    """Those that stay float."""
    agreement: Agreement | None = None
    """As measured with all of the above."""

    @property
    def chosen(self) -> list[Node]:
        return [layer for layer in self.layers if layer not in self.kept]

    def weight(self, layer: Node) -> Array:
        """As (groups, outputs, inputs, taps), for an input whose channels are equalised."""
        weight = grouped_weight(layer)
        return weight * self.statistics[layer.inputs[0]].ratios.reshape(len(weight), 1, -1, 1)


def plan_of(graph: Graph) -> Plan:
    """For a pass that is about to change it, so the agreement is forgotten."""
    plan = measured_plan_of(graph)
    plan.agreement = None
    return plan


def measured_plan_of(graph: Graph) -> Plan:
    plan: Plan | None = graph.info.int8_plan
    if plan is None:
        raise OptionError("the passes of int8 need `calibrate` before them, and `quantise` last")
    if any(layer not in graph or layer.inputs != own for layer, own in plan.layers.items()):
        raise OptionError("a pass changed layers after `calibrate` measured them: run it earlier")
    return plan


def numbers(constant: Value) -> Array:
    assert constant.const is not None
    return constant.const.as_float32().numpy()


def grouped_weight(layer: Node) -> Array:
    weight, groups = numbers(layer.inputs[1]), ops.steps_of(layer)[0].attrs.get("group", 1)
    return weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)


def kernel_shape(layer: Node) -> tuple[int, ...]:
    return static(layer.inputs[1].shape, "the size of its kernel")


def weight_count(layer: Node) -> int:
    return prod(kernel_shape(layer))


def multiply_adds(layer: Node) -> int:
    """With free sizes at a usual size."""
    return prod(map(typical, (*layer.output.shape, *layer.inputs[1].shape[1:])))


def is_convolution(layer: Node) -> bool:
    return ops.steps_of(layer)[0].op is ops.Conv
