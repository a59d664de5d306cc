"""Layer norm and RMS norm."""

from __future__ import annotations

from nnconv import ops
from nnconv.ir import Node, Value
from nnconv.ir.sizes import is_static
from nnconv.ops import Builder
from nnconv.passes.composites.matching import offset
from nnconv.rewrite import rule


def _mean_of(value: Value) -> tuple[Value, tuple[int, ...]] | None:
    node = value.producer
    if node.op not in (ops.Reduce, ops.GlobalPool) or node.attrs["kind"] != "mean":
        return None
    return node.inputs[0], node.attrs.get("axes") or tuple(range(2, value.rank))


def _squared(value: Value) -> Value | None:
    operands = value.producer.inputs
    is_square = (
        value.op is ops.Square
        or (value.op is ops.Mul and operands[0] is operands[1])
        or (value.op is ops.Pow and operands[1].scalar == 2)
    )
    return operands[0] if is_square else None


def _centred(value: Value, axes: tuple[int, ...]) -> Value | None:
    """x, if the value is x minus its mean."""
    if value.op is not ops.Sub:
        return None
    x, mean = value.producer.inputs
    return x if _mean_of(mean) == (x, axes) else None


def _under_root(value: Value, inverted: bool) -> Value | None:
    """v, if the value is sqrt(v) or, if `inverted`, 1 / sqrt(v)."""
    operands = value.producer.inputs
    if value.op is (ops.Rsqrt if inverted else ops.Sqrt):
        return operands[0]
    if value.op is ops.Pow and operands[1].scalar == (-0.5 if inverted else 0.5):
        return operands[0]
    is_reciprocal = value.op is ops.Reciprocal or (value.op is ops.Div and operands[0].scalar == 1)
    return _under_root(operands[-1], False) if inverted and is_reciprocal else None


@rule(ops.Div, ops.Mul)
def norm_over_axes(node: Node, build: Builder) -> Value | None:
    """d / sqrt(mean(d * d) + epsilon), where d is x or x minus its mean"""
    orders = [node.inputs, node.inputs[::-1]] if node.op is ops.Mul else [node.inputs]
    for top, bottom in orders:
        if (radicand := _under_root(bottom, inverted=node.op is ops.Mul)) is None:
            continue
        variance, epsilon = offset(radicand)
        mean = _mean_of(variance)
        if mean is None or (deviation := _squared(mean[0])) is None or top.type != node.output.type:
            continue
        axes = mean[1]
        # Over several axes it is an instance or group norm, which ncnn runs well as it is.
        if len(axes) > 1 or not is_static([top.shape[axis] for axis in axes]):
            continue
        x = _centred(top, axes)
        if x is not None and x is _centred(deviation, axes) and build.graph.can_run(ops.LayerNorm):
            return ops.normalize(build, x, axes, epsilon)
        if x is None and top is deviation and build.graph.can_run(ops.RMSNorm):
            return ops.normalize(build, top, axes, epsilon, centred=False)
    return None
