"""The int8 forms of layers. ncnn's scales are multipliers, and it has no zero points."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnconv.formats.frontend.quantised import quantised_weight
from nnconv.formats.ncnn.lift.registry import NcnnNode, lifts
from nnconv.ir import Value
from nnconv.ops import Builder


def _parameters(layer: NcnnNode, role: str) -> tuple[Any, Any]:
    steps = layer.steps(role)
    return steps, np.zeros(steps.shape, np.int8)


@lifts("Quantize", stays=True)
def quantize(layer: NcnnNode, build: Builder, x: Value) -> Value:
    layer.read.add(0)
    return build.Quantize(x, *_parameters(layer, "scales"), axis=1)


def input_of(layer: NcnnNode, build: Builder, x: Value) -> Value:
    """An int8 layer quantises its input, unless that is int8 already."""
    if "input_scale" not in layer.arrays:
        return x
    parameters = _parameters(layer, "input_scale")
    integers = x if x.dtype == np.int8 else build.Quantize(x, *parameters)
    return build.Dequantize(integers, *parameters)


def weight_of(layer: NcnnNode, build: Builder, *shape: int) -> Value:
    if "input_scale" not in layer.arrays or layer.arrays["weight"].dtype != np.int8:
        return build.constant(layer.weight("weight", *shape))
    integers = layer.arrays["weight"].reshape(*layer.weight("weight", *shape).shape)
    steps = layer.steps("weight_scales")
    steps = steps.repeat(shape[0] // steps.size)
    return quantised_weight(build, integers, steps, np.zeros(steps.shape, np.int8))


def output_of(layer: NcnnNode, build: Builder, y: Value) -> Value:
    if "output_scale" not in layer.arrays:
        return y
    return build.Quantize(y, *_parameters(layer, "output_scale"))
