"""Layer norm and RMS norm."""

from __future__ import annotations

from typing import NamedTuple

from nnconv import Builder, Node, Value, ops, rule
from nnconv.ops import with_rank
from nnconv.passes.general.composites.matching import close, offset, scaled
from nnconv.sizes import is_fixed


class _Norm(NamedTuple):
    x: Value
    axis: int
    centred: bool
    epsilon: float = 0.0
    scale: Value | None = None


def _unreshaped(value: Value) -> Value:
    """Statistics often lose their axis and get it back."""
    while value.op is ops.Reshape:
        value = value.producer.inputs[0]
    return value


def _mean_of(value: Value) -> tuple[Value, int] | None:
    """Over several axes it would be an instance or group norm, which ncnn runs well as it is."""
    total, k = scaled(_unreshaped(value))
    total = _unreshaped(total)
    node = total.producer
    if node.op not in (ops.Reduce, ops.GlobalPool) or node.attrs["kind"] not in ("mean", "sum"):
        return None
    (x,), axes = node.inputs, node.attrs.get("axes", range(2, total.rank))
    axes = [axis for axis in axes if x.shape[axis] != 1]
    if len(axes) != 1 or not is_fixed(count := x.shape[axes[0]]) or x.dtype.kind != "f":
        return None
    return (x, axes[0]) if close(k * count if node.attrs["kind"] == "sum" else k, 1) else None


def _lines_up(statistic: Value, x: Value, axis: int) -> bool:
    """Whether broadcasting brings each number back to the elements that it came from."""
    return with_rank(statistic.shape, x.rank) == ops.replaced(x.shape, axis, 1)


def _is_mean(value: Value, x: Value, axis: int) -> bool:
    return _mean_of(value) == (x, axis) and _lines_up(value, x, axis)


def _squared(value: Value) -> Value | None:
    operands = value.producer.inputs
    is_square = (
        value.op is ops.Square
        or (value.op is ops.Mul and operands[0] is operands[1])
        or (value.op is ops.Pow and operands[1].scalar == 2)
    )
    return operands[0] if is_square else None


def _centred(value: Value, axis: int) -> Value | None:
    """x, if the value is x minus its mean."""
    if value.op is not ops.Sub:
        return None
    x, mean = value.producer.inputs
    return x if _is_mean(mean, x, axis) else None


def _variance(value: Value) -> _Norm | None:
    """mean(d * d), or mean(x * x) - mean(x) ** 2, which may be kept from going below zero"""
    value = _unreshaped(value)
    if value.op is ops.Max and (others := [v for v in value.producer.inputs if v.scalar != 0]):
        return _variance(others[0]) if len(others) == 1 and others[0].op is ops.Sub else None
    squares, *minus = value.producer.inputs if value.op is ops.Sub else [value]
    if (found := _mean_of(squares)) is None or (d := _squared(found[0])) is None:
        return None
    axis = found[1]
    if d.shape != found[0].shape:
        return None
    if not minus:
        x = _centred(d, axis)
        return _Norm(x or d, axis, centred=x is not None)
    mean = _squared(minus[0])
    is_variance = mean and _mean_of(mean) == (d, axis) and minus[0].shape == squares.shape
    return _Norm(d, axis, centred=True) if is_variance else None


def _under_root(value: Value, inverted: bool) -> Value | None:
    """v, if the value is sqrt(v) or, if `inverted`, 1 / sqrt(v)."""
    operands = value.producer.inputs
    if value.op is (ops.Rsqrt if inverted else ops.Sqrt):
        return operands[0]
    if value.op is ops.Pow and operands[1].scalar == (-0.5 if inverted else 0.5):
        return operands[0]
    is_reciprocal = value.op is ops.Reciprocal or (value.op is ops.Div and operands[0].scalar == 1)
    return _under_root(operands[-1], False) if inverted and is_reciprocal else None


def _spread(value: Value, inverted: bool) -> _Norm | None:
    """sqrt(variance + epsilon) or, if `inverted`, its reciprocal, perhaps times a constant"""
    scale = None
    if inverted and value.op is ops.Mul:
        value, scale = sorted(value.producer.inputs, key=lambda operand: operand.const is not None)
    if (scale and scale.const is None) or (radicand := _under_root(value, inverted)) is None:
        return None
    variance, epsilon = offset(radicand)
    norm = _variance(variance)
    if norm is None or not _lines_up(value, norm.x, norm.axis):
        return None
    return norm._replace(epsilon=epsilon, scale=scale)


def _built(build: Builder, node: Node, norm: _Norm, shift: Value | None = None) -> Value | None:
    x, axis, centred, epsilon, scale = norm
    op = ops.LayerNorm if centred else ops.RMSNorm
    if x.type != node.output.type or not build.graph.can_run(op):
        return None
    return ops.normalize(build, x, [axis], epsilon, scale, shift, centred)


def _either_way(node: Node) -> list[tuple[Value, ...]]:
    operands = tuple(node.inputs)
    return [operands] if node.op is ops.Div else [operands, operands[::-1]]


@rule(ops.Div, ops.Mul)
def norm_by_quotient(node: Node, build: Builder) -> Value | None:
    """d / sqrt(variance + epsilon), where d is x or x minus its mean"""
    for top, bottom in _either_way(node):
        norm = _spread(bottom, inverted=node.op is ops.Mul)
        if norm and norm.x is (_centred(top, norm.axis) if norm.centred else top):
            return _built(build, node, norm)
    return None


@rule(ops.Add)
def norm_by_sum(node: Node, build: Builder) -> Value | None:
    """TensorFlow's x * k + (shift - mean * k), where k is scale / sqrt(variance + epsilon)"""
    for product, rest in _either_way(node):
        if product.op is not ops.Mul or rest.op is not ops.Sub:
            continue
        shift, moved = rest.producer.inputs
        if moved.op is not ops.Mul or shift.const is None:
            continue
        for x, k in _either_way(product.producer):
            means = [mean for mean, other in _either_way(moved.producer) if other is k]
            norm = _spread(k, inverted=True) if means else None
            if norm and norm.centred and norm.x is x and _is_mean(means[0], x, norm.axis):
                return _built(build, node, norm, shift)
    return None
