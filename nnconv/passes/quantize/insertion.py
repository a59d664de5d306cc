"""Puts Quantize and Dequantize around the layers that a plan has chosen."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

import networkx
import numpy as np

from nnconv import Graph, Int8Support, Node, Rewriter, Trait, Value, ops
from nnconv.passes.quantize.plan import Array, Plan, kernel_shape, numbers
from nnconv.passes.quantize.rounding import rounded_weight

_SMALLEST_RANGE = 1e-20
_FLAT_BELOW = {ops.Swish: -8.0, ops.Mish: -8.0}
"""Below this they give 0, to less than the rounding of their results."""


class _Grid(NamedTuple):
    scale: Array
    zero: Array


def integer_values(graph: Graph, layers: Collection[Node], support: Int8Support) -> list[Value]:
    """The results that are quantised, where a target passes integers from layer to layer."""
    if not support.integer_results:
        return []
    layers = set(layers)
    leading = set().union(*networkx.bfs_layers(graph.nx.reverse(copy=False), list(layers)))
    found: dict[Value, None] = {}
    for node in graph.sorted():
        if node in layers:
            if node.op is ops.Conv or any(user in leading for user in node.output.users):
                found[_after_clipping(node.output)] = None
        elif node in leading and node.op in support.integer_ops and len(node.outputs) == 1:
            data = node.inputs[: node.op.data_operands]
            if all(x in found or any(_reads(user, x, layers) for user in x.users) for x in data):
                found[_after_clipping(node.output)] = None
    return list(found)


def _reads(user: Node, x: Value, layers: Collection[Node]) -> bool:
    return user in layers and user.inputs[0] is x


def _after_clipping(y: Value) -> Value:
    """Quantising clips, so a runtime drops an activation that does no more."""
    if y.has_one_use and (user := next(iter(y.users))).op in (ops.Relu, ops.Clip):
        return user.output
    return y


def _needed_range(y: Value) -> tuple[float, float]:
    """Beyond this, its only reader gives the same."""
    user = next(iter(y.users))
    if y.has_one_use and user.op in (ops.HardSwish, ops.HardSigmoid) and user.attrs["alpha"] > 0:
        low, high = (float((end - user.attrs["beta"]) / user.attrs["alpha"]) for end in (0, 1))
        return low, high if user.op is ops.HardSigmoid else np.inf
    return _FLAT_BELOW.get(user.op, -np.inf) if y.has_one_use else -np.inf, np.inf


def _grid(plan: Plan, x: Value, integers: Collection[Value]) -> _Grid:
    node = x.producer
    only_copies = node.op is ops.MaxPool or Trait.MOVES_DATA in node.op.traits
    if x in integers and only_copies and node.op is not ops.Concat:
        return _grid(plan, node.inputs[0], integers)
    own, (least, most) = plan.statistics[x], _needed_range(x)
    if node.op is ops.Clip:
        least, most = node.attrs["low"], node.attrs["high"]
    low, high = (own.low / own.ratios).min(), (own.high / own.ratios).max()
    low, high = low * own.headroom, high * own.headroom
    if not plan.support.zero_points:
        scale = max(high, -low, _SMALLEST_RANGE) / 127
        return _Grid(np.array([scale], np.float32), np.zeros(1, np.int8))
    low, high = min(max(low, least), 0), max(min(high, most), 0)
    scale = max(high - low, _SMALLEST_RANGE) / 255
    return _Grid(np.array([scale], np.float32), np.array([round(-low / scale)], np.uint8))


def _parameters(plan: Plan, layer: Node) -> tuple[Array, Array, Array]:
    integers, scales = rounded_weight(plan, layer)
    bias = numbers(layer.inputs[2])
    if plan.corrects_bias:
        own = plan.statistics[layer.inputs[0]]
        errors = (integers * scales - plan.weight(layer)).sum(3)
        means = (own.mean / own.ratios).reshape(len(errors), -1, 1)
        bias = bias - (errors @ means.astype(np.float32)).ravel()
    return integers.reshape(kernel_shape(layer)), scales.ravel(), bias


def insert(
    graph: Graph, plan: Plan, layers: Collection[Node], twin: Graph, twins: Mapping[Value, Value]
) -> None:
    """Quantise some layers of `graph` in `twin`, which is that graph or a copy of it."""
    integers = dict.fromkeys(integer_values(graph, layers, plan.support))
    inputs = dict.fromkeys(layer.inputs[0] for layer in layers)
    grids = {x: _grid(plan, x, integers) for x in inputs | integers}
    parameters = {twins[layer.output].producer: _parameters(plan, layer) for layer in layers}
    carriers = {twins[y].producer for y in integers}
    carriers |= {node.inputs[0].producer for node in carriers if node.op in (ops.Relu, ops.Clip)}
    build = Rewriter(twin)
    with build.rewrite("the quantisation of the layers"):
        for value, (scale, zero) in grids.items():
            x, own = twins[value], plan.statistics[value]
            uses = [
                (user, position)
                for user, position in x.uses
                if value in integers or user in parameters or user in carriers
            ]
            build.origins = x.producer.origins if value in integers else uses[0][0].origins
            if (own.ratios == 1).all():
                steps = build.Quantize(x, scale, zero)
            else:
                zeros = zero.repeat(len(own.ratios))
                steps = build.Quantize(x, scale * own.ratios, zeros, axis=own.axis)
            real = build.Dequantize(steps, scale, zero)
            build.redirect([(use, real) for use in uses])
        for layer, (steps_of_weight, scales, bias) in parameters.items():
            build.origins = layer.origins
            weight = build.Dequantize(steps_of_weight, scales, np.zeros(len(scales), np.int8))
            build.update(layer, [layer.inputs[0], weight, bias])
