"""Activations that are written as several steps."""

from __future__ import annotations

from math import pi, sqrt
from typing import Any

from nnconv import Builder, Node, Op, Value, ops, rule
from nnconv.passes.general.composites.matching import close, factors, offset, polynomial, scaled

_GELU_TANH = [0, sqrt(2 / pi), 0, 0.044715 * sqrt(2 / pi)]


def _gated(x: Value, gate: Value, k: float) -> tuple[Op, dict[str, Any]] | None:
    """The activation that x * gate * k is."""
    curve, shift = offset(gate)
    curve, height = scaled(curve)
    if len(curve.producer.inputs) != 1:
        return None
    (inner,), attrs = curve.producer.inputs, curve.producer.attrs
    line = polynomial(inner, x) or []
    if close([k * height, k * shift], [0.5, 0.5]):
        if curve.op is ops.Erf and close(line, [0, sqrt(0.5)]):
            return ops.Gelu, {"approximate": False}
        if curve.op is ops.Tanh and close(line, _GELU_TANH):
            return ops.Gelu, {"approximate": True}
    if shift or height != 1:
        return None
    if (
        curve.op is ops.Clip
        and attrs["low"] == 0 < attrs["high"]
        and len(line) == 2
        and close(k * attrs["high"], 1)
    ):
        return ops.HardSwish, {"alpha": line[1] / attrs["high"], "beta": line[0] / attrs["high"]}
    if not close(k, 1):
        return None
    if curve.op is ops.Tanh and inner.op is ops.Softplus and inner.producer.inputs[0] is x:
        return ops.Mish, {}
    if inner is x and curve.op in (ops.Sigmoid, ops.HardSigmoid):
        return ops.Swish if curve.op is ops.Sigmoid else ops.HardSwish, attrs
    return None


@rule(ops.Mul, ops.Div)
def gated_activation(node: Node, build: Builder) -> Value | None:
    pair, k = factors(node.output)
    for x, gate in (pair, pair[::-1]) if pair else ():
        found = _gated(x, gate, k) if gate.has_one_use and x.type == node.output.type else None
        if found and x.dtype.kind == "f" and build.graph.can_run(found[0]):
            return build.emit(found[0], [x], found[1])[0]
    return None


@rule(ops.Mul, ops.Div)
def hard_sigmoid(node: Node, build: Builder) -> Value | None:
    """clip(x + b, 0, h) / h"""
    clip, k = scaled(node.output)
    if clip.op is not ops.Clip or not clip.has_one_use or not build.graph.can_run(ops.HardSigmoid):
        return None
    low, high = clip.producer.attrs["low"], clip.producer.attrs["high"]
    x, shift = offset(clip.producer.inputs[0])
    if low != 0 or high <= 0 or not close(k * high, 1) or x.dtype.kind != "f":
        return None
    return build.HardSigmoid(x, alpha=1 / high, beta=shift / high)


@rule(ops.Mul)
def capped_relu(node: Node, build: Builder) -> Value | None:
    """-max(-relu(x), -h), or h * clip(x / h, 0, 1)"""
    bounded, k = scaled(node.output)
    if bounded.op not in (ops.Max, ops.HardSigmoid) or not bounded.has_one_use:
        return None
    operands, attrs = bounded.producer.inputs, bounded.producer.attrs
    x, j = scaled(operands[0])
    if bounded.op is ops.HardSigmoid:
        fits = k > 0 and attrs["beta"] == 0 and close(j * attrs["alpha"] * k, 1)
        return build.Clip(x, low=0.0, high=k) if fits else None
    floor = operands[1].scalar if x.type == node.output.type else None
    if x.op is not ops.Relu or x.dtype.kind != "f" or (j, k) != (-1, -1) or floor is None:
        return None
    return build.Clip(x.producer.inputs[0], low=0.0, high=-float(floor)) if floor < 0 else None
