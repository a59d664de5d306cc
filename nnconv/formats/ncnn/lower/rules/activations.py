"""Activations, alone and fused into the layer before them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from nnconv import ops
from nnconv.formats.backend.decompositions import has_computed_parameters
from nnconv.formats.backend.frames import place
from nnconv.formats.ncnn.lower.net import LOWERINGS, Net, decomposes, expands_if, lowers, weight_of
from nnconv.formats.ncnn.lower.rules.arithmetic import without_depth
from nnconv.ir import Node, Op, Value
from nnconv.ir.types import with_rank
from nnconv.passes.general.legalize import expand
from nnconv.rewrite import Replacement

# The layer, and the attributes that are its parameters 0, 1, ...
_LAYERS: dict[Op, tuple[str, ...]] = {
    ops.Relu: ("ReLU",),
    ops.LeakyRelu: ("ReLU", "alpha"),
    ops.Clip: ("Clip", "low", "high"),
    ops.Sigmoid: ("Sigmoid",),
    ops.Tanh: ("TanH",),
    ops.HardSigmoid: ("HardSigmoid", "alpha", "beta"),
    ops.HardSwish: ("HardSwish", "alpha", "beta"),
    ops.Swish: ("Swish",),
    ops.Mish: ("Mish",),
    ops.Elu: ("ELU", "alpha"),
    ops.Selu: ("SELU", "alpha", "gamma"),
    ops.Softplus: ("BNLL",),  # the same function, without Softplus's overflow
    ops.Erf: ("Erf",),
}
_FUSED_CODES = {
    ops.Relu: 1,
    ops.LeakyRelu: 2,
    ops.Clip: 3,
    ops.Sigmoid: 4,
    ops.Mish: 5,
    ops.HardSwish: 6,
}


def _parameters(op: Op, attrs: Mapping[str, Any]) -> list[float]:
    return [float(attrs[name]) for name in _LAYERS[op][1:]]


def _is_exact(activation: Node) -> bool:
    """The hard functions assume a rising line, and Clip an interval."""
    if activation.op is ops.Clip:
        return activation.attrs["low"] <= activation.attrs["high"]
    return activation.op not in (ops.HardSigmoid, ops.HardSwish) or activation.attrs["alpha"] > 0


def can_fuse(layer: Node, activation: Node) -> bool:
    is_fusable = activation.op in _FUSED_CODES and _is_exact(activation)
    return is_fusable and not has_computed_parameters(layer)


@expands_if(ops.Clip, ops.HardSigmoid, ops.HardSwish)
def has_unusual_bounds(node: Node) -> bool:
    return not _is_exact(node)


@lowers(*_LAYERS)
def activation(net: Net, node: Node, x: Value, **attrs: Any) -> Value:
    params = dict(enumerate(_parameters(node.op, attrs)))
    blob = net.blob(x)
    blob = without_depth(net, blob) if node.op in (ops.Erf, ops.Softplus) else blob
    return net.layer(_LAYERS[node.op][0], [blob], params=params)


@lowers(ops.Gelu)
def gelu(net: Net, node: Node, x: Value, approximate: bool) -> Value:
    return net.layer("GELU", [net.blob(x)], params={0: int(approximate)})


@LOWERINGS.fuses
def fuse(net: Net, blob: Value, activation: ops.Step) -> None:
    fused: dict[int, int | Sequence[float]] = {9: _FUSED_CODES[activation.op]}
    if parameters := _parameters(*activation):
        fused[10] = parameters
    net.graph.update(blob.producer, attrs={"params": blob.producer.attrs["params"] | fused})


def _slope_axis(x: Value, slope: Value) -> int | None:
    """The axis that the slopes vary along, if that is all and it can be a blob's outermost."""
    sizes = with_rank(slope.shape, x.rank)
    varying = [axis for axis, size in enumerate(sizes) if size != 1]
    if slope.const is None or len(varying) != 1 or len(sizes) != x.rank:
        return None
    axis = varying[0]
    return axis if x.shape[: axis + 1] == sizes[: axis + 1] else None


@decomposes(ops.PRelu)
def general_prelu(node: Node, build: ops.Builder) -> Replacement:
    x, slope = node.inputs
    if slope.scalar is not None and x.type == node.output.type:
        return build.LeakyRelu(x, alpha=slope.scalar)
    axis = _slope_axis(x, slope)
    return expand(node, build) if axis is None or x.rank - axis > 3 else None


@lowers(ops.PRelu)
def prelu(net: Net, node: Node, x: Value, slope: Value) -> Value:
    slopes = weight_of(slope)
    blob = net.blob(x, x.shape[_slope_axis(x, slope) :])
    return net.layer("PReLU", [blob], params={0: slopes.tensor.size}, weights=[slopes])


@lowers(ops.Softmax)
def softmax(net: Net, node: Node, x: Value, axis: int) -> Value:
    blob, frame = net.fitted(x, alone=[axis])
    return net.layer("Softmax", [blob], params={0: place(axis, frame), 1: 1})
