"""How much larger values would be, if a picture's pixels went up to 255 and not to 1.

Plain networks such as VGG may take either, and nothing in their files says which.
"""

from __future__ import annotations

from math import prod

import numpy as np

from nnconv import ops
from nnconv.ir import Graph, Node, Trait, Value
from nnconv.precision.inputs import is_picture, unstandardised
from nnconv.precision.miniature import SAMPLES, shrunk, sizes_of
from nnconv.precision.rescaling import PROPORTIONAL

_BRIGHTEST = 255
_GROWING = {*PROPORTIONAL, ops.Conv, ops.ConvTranspose, ops.Dense, ops.Gemm, ops.PRelu, ops.Pad}


def doubts(graph: Graph) -> dict[Value, int]:
    factors = {value: _BRIGHTEST for value in graph.inputs if _has_unknown_scale(value)}
    if not factors or any(map(_needs_normalising, graph)):
        return {}
    for node in graph.sorted():
        known = [factors[value] for value in node.inputs if value in factors]
        steps = [step.op for step in ops.steps_of(node) if step]
        if known and node.op in (ops.MatMul, ops.RowProducts):
            factors[node.output] = min(prod(known), _BRIGHTEST**2)
        elif known and all(op in _GROWING or Trait.MOVES_DATA in op.traits for op in steps):
            factors.update(dict.fromkeys(node.outputs, max(known)))
    return factors


def _has_unknown_scale(value: Value) -> bool:
    ones = np.ones(shrunk(sizes_of(value), SAMPLES), np.float32)
    return is_picture(sizes_of(value)) and bool((unstandardised(value, ones) == 1).all())


def _needs_normalising(node: Node) -> bool:
    """Residual networks are trained with batch norms, whose statistics would show raw pixels."""
    is_residual = node.op in (ops.Add, ops.WeightedSum) and not any(x.const for x in node.inputs)
    return is_residual or any("BatchNorm" in origin.kind for origin in node.origins)
