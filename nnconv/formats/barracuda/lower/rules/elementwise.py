"""Arithmetic, activations and reductions. Every tensor is float; booleans are 0 and 1."""

from __future__ import annotations

from typing import Any

from nnconv import ops
from nnconv.formats.backend.decompositions import (
    WRAPPING_OPS,
    has_computed_parameters,
    wrapping_arithmetic,
    wrapping_cast,
)
from nnconv.formats.backend.frames import framed, place
from nnconv.formats.backend.nets import same_elements
from nnconv.formats.barracuda.lower.net import (
    LARGEST,
    LOWERINGS,
    BarracudaNet,
    dataset_of,
    decomposes,
    expands_if,
    lowers,
)
from nnconv.ir import BOOL, FLOAT32, Node, Value
from nnconv.ir.types import broadcast
from nnconv.ops.library.infinities import may_be_infinite
from nnconv.passes.general.legalize import expand
from nnconv.rewrite import Replacement
from nnconv.sizes import is_fixed

_FUSABLE = (ops.Relu, ops.Tanh, ops.Sigmoid, ops.Swish)
_PLAIN = (ops.Abs, ops.Neg, ops.Ceil, ops.Floor, ops.Round, ops.Reciprocal, ops.Sqrt, ops.Exp)
_CURVES = (ops.Log, ops.Sin, ops.Cos, ops.Tan, ops.Asin, ops.Acos, ops.Atan, ops.Erf)
_RENAMED = {ops.GreaterOrEqual: "GreaterEqual", ops.LessOrEqual: "LessEqual"}


def can_fuse(layer: Node, activation: Node) -> bool:
    """The loader drops a fused activation's parameters, and Burst's Relu6 is inexact."""
    return activation.op in _FUSABLE and not has_computed_parameters(layer)


@LOWERINGS.fuses
def fuse(net: BarracudaNet, tensor: Value, activation: ops.Step) -> None:
    layer = tensor.producer
    if layer.op.name == "StridedSlice":  # it crops a transposed convolution
        layer = layer.inputs[0].producer
    net.graph.update(layer, attrs={"activation": activation.op.name})


@expands_if(ops.LeakyRelu, ops.Clip)
def is_unusual_activation(node: Node) -> bool:
    """LeakyRelu is max(x, alpha * x)."""
    attrs = node.attrs
    return not (attrs["alpha"] <= 1 if node.op is ops.LeakyRelu else attrs["low"] <= attrs["high"])


@decomposes(ops.Relu, ops.LeakyRelu)
def rectified_infinity(node: Node, build: ops.Builder) -> Replacement:
    """Burst adds multiples of x and |x| for these, which gives NaN for -inf."""
    (x,) = node.inputs
    if not may_be_infinite(x):
        return None
    return build.Clip(x, low=0.0) if node.op is ops.Relu else expand(node, build)


@lowers(*_FUSABLE, *_PLAIN, *_CURVES, ops.LeakyRelu, ops.Elu)
def activation(net: BarracudaNet, node: Node, x: Value, **attrs: Any) -> Value:
    return net.layer("Activation", [net.tensor(x)], activation=node.op.name, **attrs)


@lowers(ops.Clip)
def clip(net: BarracudaNet, node: Node, x: Value, low: float, high: float) -> Value:
    bounds: dict[str, Any] = {"alpha": max(low, -LARGEST), "beta": min(high, LARGEST)}
    return net.layer("Activation", [net.tensor(x)], activation="Clip", **bounds)


decomposes(*WRAPPING_OPS)(wrapping_arithmetic)
decomposes(ops.Cast)(wrapping_cast)


@decomposes(ops.Cast)
def rounding_cast(node: Node, build: ops.Builder) -> Replacement:
    (x,), to = node.inputs, node.output.dtype
    if to == BOOL and x.dtype != BOOL:
        return build.Greater(build.Abs(x), 0)
    is_whole = x.dtype.kind != "f" or x.op in (ops.Floor, ops.Ceil, ops.Round)
    if to.kind not in "iu" or is_whole:
        return None
    return build.cast(build.Floor(build.Trunc(x)), to)


lowers(ops.Identity, ops.Reshape, ops.Cast)(same_elements)


@decomposes(ops.Div)
def whole_division(node: Node, build: ops.Builder) -> Replacement:
    if node.output.dtype.kind == "f":
        return None
    return build.cast(build.Div(*[build.cast(x, FLOAT32) for x in node.inputs]), node.output.dtype)


@decomposes(ops.Pow)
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
def broadcasting(net: BarracudaNet, node: Node, *operands: Value) -> Value:
    return net.layer(_RENAMED.get(node.op, node.op.name), *net.aligned(node))


@lowers(ops.Where)
def where(net: BarracudaNet, node: Node, *operands: Value) -> Value:
    """If both choices have the result's shape, Burst cycles the condition and does not broadcast.

    Adding a < a, which is 0 even for NaN, gives the condition that shape too.
    """
    (condition, a, b), shape = net.aligned(node)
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
def reduce(net: BarracudaNet, node: Node, x: Value, kind: str, axes: tuple[int, ...]) -> Value:
    tensor, frame = net.fitted(x, kinds=[axis in axes for axis in range(x.rank)])
    for at, group in enumerate(frame):
        if group and group[0] in axes and tensor.shape[at] != 1:
            shape = ops.replaced(tensor.shape, at, 1)
            tensor = net.layer(f"Reduce{kind.title()}", [tensor], shape, axis=at - 4)
    return tensor


@expands_if(ops.ArgMax)
def finds_the_last(node: Node) -> bool:
    return node.attrs["last"]


@lowers(ops.Softmax, ops.ArgMax)
def along_axis(net: BarracudaNet, node: Node, x: Value, axis: int, last: bool = False) -> Value:
    tensor, frame = net.fitted(x, alone=[axis])
    at = place(axis, frame) - 4
    if node.op is ops.ArgMax:
        return net.layer("ArgMax", [tensor], framed(node.output.shape, frame), axis=at)
    return net.layer("Activation", [tensor], activation="Softmax", axis=at)


expands_if(ops.BatchNorm)(has_computed_parameters)


@lowers(ops.BatchNorm)
def scale_bias(
    net: BarracudaNet, node: Node, x: Value, scale: Value, shift: Value, axis: int
) -> Value:
    tensor, frame = net.fitted(x, alone=[axis])
    shape: Any = ops.replaced((1, 1, 1, 1), place(axis, frame), scale.shape[0])
    if place(axis, frame) == 3:
        return net.layer(
            "ScaleBias", [tensor], datasets=[dataset_of(v, *shape) for v in (scale, shift)]
        )
    scaled = net.layer("Mul", [tensor, net.tensor(scale, shape)])
    return net.layer("Add", [scaled, net.tensor(shift, shape)])
