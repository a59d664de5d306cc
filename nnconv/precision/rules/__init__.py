"""What each core op does to a miniature."""

from __future__ import annotations

from collections.abc import Callable
from math import sqrt

import numpy as np

from nnconv import ops
from nnconv.ir import Node, Trait, Value
from nnconv.precision.miniature import SAMPLES, bounded, mean_square, noise, shrunk, sizes_of, twins
from nnconv.precision.rounding import Rounding
from nnconv.precision.rules import movement, reductions, weighted  # noqa: F401
from nnconv.precision.rules.elementwise import activated, elementwise
from nnconv.precision.rules.layer import RULES, Layer
from nnconv.tensor.half import Array


def evaluate(node: Node, operand: Callable[[Value], Array], rounding: Rounding) -> list[Array]:
    (op, attrs), activation = ops.steps_of(node)
    layer = Layer(node, operand, rounding)
    if op in RULES and all(0 not in x.shape for x in node.inputs):
        y = RULES[op](layer, **attrs)
    elif Trait.ELEMENTWISE in op.traits and op is ops.CORE_OPS.get(op.name):
        y = elementwise(layer, op, attrs)
    else:
        y = unknown(node, operand)
    if isinstance(y, list):
        return y
    return [activated(activation.op, y, activation.attrs, rounding) if activation else y]


def unknown(node: Node, operand: Callable[[Value], Array]) -> list[Array]:
    """Numbers of size 1, with the relative error of the first operand."""
    x = next((operand(value) for value in node.inputs if value.const is None), np.zeros((2, 1)))
    error = min(sqrt(mean_square(x[1] - x[0]) / (mean_square(x[0]) or 1)), 1)
    results = []
    for sizes in map(sizes_of, node.outputs):
        y = twins(noise((*shrunk(sizes[:-1], SAMPLES), *bounded(sizes[-1:])), 0))
        y[1] += noise(y.shape[1:], 1) * error
        results.append(y)
    return results
