"""Arithmetic, activations and reductions. Every tensor is float; booleans are 0 and 1."""

from __future__ import annotations

from typing import Any

from nnconv import ops
from nnconv.formats.backend.decompositions import WRAPPING_OPS, wrapping_arithmetic, wrapping_cast
from nnconv.formats.backend.frames import broadcast_kinds, framed, place
from nnconv.formats.barracuda.lower.lowering import lowers, respells
from nnconv.formats.barracuda.lower.net import LARGEST, Net, dataset_of, frame_of
from nnconv.ir import BOOL, FLOAT32, Node, Shape, Value
from nnconv.ir.sizes import is_fixed
from nnconv.ir.types import broadcast, with_rank
from nnconv.ops.library.infinities import may_be_infinite
from nnconv.passes.general.legalize import expand
from nnconv.rewrite import Replacement

_FUSABLE = (ops.Relu, ops.Tanh, ops.Sigmoid, ops.Swish)
_PLAIN = (ops.Abs, ops.Neg, ops.Ceil, ops.Floor, ops.Round, ops.Reciprocal, ops.Sqrt, ops.Exp)
_CURVES = (ops.Log, ops.Sin, ops.Cos, ops.Tan, ops.Asin, ops.Acos, ops.Atan, ops.Erf)
_RENAMED = {ops.GreaterOrEqual: "GreaterEqual", ops.LessOrEqual: "LessEqual"}


def can_fuse(layer: Node, activation: Node) -> bool:
    """The loader drops a fused activation's parameters, and Burst's Relu6 is inexact."""
    is_constant = all(value.const is not None for value in layer.inputs[1:])
    return is_constant and activation.op in _FUSABLE


@respells(ops.LeakyRelu, ops.Clip)
def unusual_activation(node: Node, build: ops.Builder) -> Replacement:
    """LeakyRelu is max(x, alpha * x)."""
    attrs = node.attrs
    is_exact = attrs["alpha"] <= 1 if node.op is ops.LeakyRelu else attrs["low"] <= attrs["high"]
    return None if is_exact else expand(node, build)


@respells(ops.Relu, ops.LeakyRelu)
def rectified_infinity(node: Node, build: ops.Builder) -> Replacement:
    """Burst adds multiples of x and |x| for these, which gives NaN for -inf."""
    (x,) = node.inputs
    if not may_be_infinite(x):
        return None
    return build.Clip(x, low=0.0) if node.op is ops.Relu else expand(node, build)


@lowers(*_FUSABLE, *_PLAIN, *_CURVES, ops.LeakyRelu, ops.Elu)
def activation(net: Net, node: Node, x: Value, **attrs: Any) -> Value:
    return net.layer("Activation", [net.tensor(x)], activation=node.op.name, **attrs)


@lowers(ops.Clip)
def clip(net: Net, node: Node, x: Value, low: float, high: float) -> Value:
    bounds: dict[str, Any] = {"alpha": max(low, -LARGEST), "beta": min(high, LARGEST)}
    return net.layer("Activation", [net.tensor(x)], activation="Clip", **bounds)


respells(*WRAPPING_OPS)(wrapping_arithmetic)
respells(ops.Cast)(wrapping_cast)


@respells(ops.Cast)
def rounding_cast(node: Node, build: ops.Builder) -> Replacement:
    (x,), to = node.inputs, node.output.dtype
    if to == BOOL and x.dtype != BOOL:
        return build.Greater(build.Abs(x), 0)
    is_whole = x.dtype.kind != "f" or x.op in (ops.Floor, ops.Ceil, ops.Round)
    if to.kind not in "iu" or is_whole:
        return None
    return build.cast(build.Floor(build.Trunc(x)), to)


@lowers(ops.Identity, ops.Reshape, ops.Cast)
def same_elements(net: Net, node: Node, x: Value, **attrs: Any) -> Value:
    return net.tensor(x)


@respells(ops.Div)
def whole_division(node: Node, build: ops.Builder) -> Replacement:
    if node.output.dtype.kind == "f":
        return None
    return build.cast(build.Div(*[build.cast(x, FLOAT32) for x in node.inputs]), node.output.dtype)


@respells(ops.Pow)
def small_power(node: Node, build: ops.Builder) -> Replacement:
    """Products are exact for negative bases on every backend, which a GPU's `pow` need not be."""
    x, exponent = node.inputs
    if exponent.const is None or exponent.const.size != 1 or x.shape != node.output.shape:
        return None
    power = exponent.const.numpy().item()
    if power not in (2, 3):
        return None
    square = build.Mul(x, x)
    return square if power == 2 else build.Mul(square, x)


@lowers(ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Pow, ops.Min, ops.Max, *_RENAMED)
@lowers(ops.Greater, ops.Less, ops.Equal, ops.And, ops.Or, ops.Xor, ops.Not)
def broadcasting(net: Net, node: Node, *operands: Value) -> Value:
    return net.layer(_RENAMED.get(node.op, node.op.name), *_aligned(net, node))


def _aligned(net: Net, node: Node) -> tuple[list[Value], Shape]:
    """The operands as tensors that broadcast as they do, and the shape of the result."""
    shape = node.output.shape
    shapes = [with_rank(operand.shape, len(shape)) for operand in node.inputs]
    frame = frame_of(shape, kinds=broadcast_kinds(shapes))
    tensors = [net.tensor(x, framed(own, frame)) for x, own in zip(node.inputs, shapes)]
    return tensors, framed(shape, frame)


@lowers(ops.Where)
def where(net: Net, node: Node, *operands: Value) -> Value:
    """If both choices have the result's shape, Burst cycles the condition and does not broadcast.

    Adding a < a, which is 0 even for NaN, gives the condition that shape too.
    """
    (condition, a, b), shape = _aligned(net, node)
    first = next((axis for axis, size in enumerate(condition.shape) if size != 1), 4)
    is_cycle = condition.shape[first:] == shape[first:]
    may_be_whole = all(
        own == size or not is_fixed(size) for x in (a, b) for own, size in zip(x.shape, shape)
    )
    if may_be_whole and not is_cycle:
        zeros = net.layer("Less", [a, a])
        condition = net.layer("Add", [condition, zeros], broadcast([condition.shape, a.shape]))
    return net.layer("Where", [condition, a, b], shape)


@lowers(ops.Reduce)
def reduce(net: Net, node: Node, x: Value, kind: str, axes: tuple[int, ...]) -> Value:
    frame = frame_of(x.shape, kinds=[axis in axes for axis in range(x.rank)])
    tensor = net.tensor(x, framed(x.shape, frame))
    for at, group in enumerate(frame):
        if group and group[0] in axes and tensor.shape[at] != 1:
            shape = ops.replaced(tensor.shape, at, 1)
            tensor = net.layer(f"Reduce{kind.title()}", [tensor], shape, axis=at - 4)
    return tensor


@respells(ops.ArgMax)
def last_largest(node: Node, build: ops.Builder) -> Replacement:
    return expand(node, build) if node.attrs["last"] else None


@lowers(ops.Softmax, ops.ArgMax)
def along_axis(net: Net, node: Node, x: Value, axis: int, last: bool = False) -> Value:
    frame = frame_of(x.shape, alone=[axis])
    tensor, at = net.tensor(x, framed(x.shape, frame)), place(axis, frame) - 4
    if node.op is ops.ArgMax:
        return net.layer("ArgMax", [tensor], framed(node.output.shape, frame), axis=at)
    return net.layer("Activation", [tensor], activation="Softmax", axis=at)


@respells(ops.BatchNorm)
def computed_batchnorm(norm: Node, build: ops.Builder) -> Replacement:
    parameters = norm.inputs[1:]
    return None if all(value.const is not None for value in parameters) else expand(norm, build)


@lowers(ops.BatchNorm)
def scale_bias(net: Net, node: Node, x: Value, scale: Value, shift: Value, axis: int) -> Value:
    frame = frame_of(x.shape, alone=[axis])
    tensor = net.tensor(x, framed(x.shape, frame))
    shape: Any = ops.replaced((1, 1, 1, 1), place(axis, frame), scale.shape[0])
    if place(axis, frame) == 3:
        return net.layer(
            "ScaleBias", [tensor], datasets=[dataset_of(v, *shape) for v in (scale, shift)]
        )
    scaled = net.layer("Mul", [tensor, net.tensor(scale, shape)])
    return net.layer("Add", [scaled, net.tensor(shift, shape)])
