"""Leaves a quantised source the integers that the target can hold, and makes the rest float.

A rounded activation becomes a Clip to its range, since quantisers let that range stand in for a
ReLU. The rounding itself is only an error of the source, which the float model need not repeat.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from nnconv import ops
from nnconv.ir import FLOAT32, Graph, Node, Trait, Value
from nnconv.ops import Builder
from nnconv.rewrite import Replacement, Rewriter, apply_rules, rule
from nnconv.tensor import Strided, Tensor, computed

_PICKING = (ops.Gather, ops.MaxPool, ops.Concat)


def is_quantised_weight(value: Value) -> bool:
    return value.op is ops.Dequantize and all(x.const is not None for x in value.producer.inputs)


def quantised_weight(build: Builder, *operands: Any, axis: int = 0) -> Value:
    """A Dequantize of constants, which a builder that folds would not leave as it is."""
    return Builder(build.graph, build.origins).Dequantize(*operands, axis=axis)


def transposed_matrix(build: Builder, matrix: Value) -> Value:
    if not is_quantised_weight(matrix):
        return build.transpose(matrix, (1, 0))
    integers, *parameters = matrix.producer.inputs
    axis = 1 - matrix.producer.attrs["axis"]
    return quantised_weight(build, build.transpose(integers, (1, 0)), *parameters, axis=axis)


def as_float(build: Builder, value: Value) -> Value:
    """A quantised weight as a plain constant, and any other value as it is."""
    if not is_quantised_weight(value):
        return value
    integers, (scale, zero) = _tensor(value.producer.inputs[0]), _parameters(value.producer)

    def load() -> Tensor:
        return Strided(np.asarray((integers.numpy() - zero) * scale, FLOAT32))

    return build.constant(computed(integers.shape, FLOAT32, load, [integers]))


def _tensor(constant: Value) -> Tensor:
    return constant.producer.attrs["value"]


def _has_known_parameters(node: Node) -> bool:
    return all(x.const is not None for x in node.inputs[1:])


def _parameters(node: Node) -> list[Any]:
    """The scale and zero, as floats that broadcast to the node's data."""
    trailing = [1] * (node.output.rank - 1 - node.attrs["axis"])
    arrays = [_tensor(x).numpy().astype(FLOAT32) for x in node.inputs[1:]]
    return [array.reshape(() if array.size == 1 else (-1, *trailing)) for array in arrays]


@rule(ops.Dequantize)
def dequantize_earlier(node: Node, build: Builder) -> Replacement:
    """dequantize(move(q))  ->  move(dequantize(q)), so that it meets its Quantize."""
    if (y := _moved_as_floats(node, build)) is None:
        return None
    readers = [user for user, place in node.output.uses if place == 0]
    if any(user.op in (ops.Conv, ops.Dense) for user in readers):
        parameters = node.inputs[1:]  # which such a layer needs to keep its integers
        return build.Dequantize(build.Quantize(y, *parameters), *parameters)
    return y


def _moved_as_floats(node: Node, build: Builder) -> Value | None:
    integers, scale, zero = node.inputs
    mover = integers.producer
    if scale.shape != (1,) or not _has_known_parameters(node):
        return None
    if mover.op is ops.Cast and mover.inputs[0].op is ops.MaxPool:  # which pools floats
        mover = mover.inputs[0].producer
        source = mover.inputs[0].producer
        if source.op is not ops.Cast or source.inputs[0].dtype != integers.dtype:
            return None
        return build.like(mover, build.like(node, source.inputs[0], scale, zero))
    if Trait.MOVES_DATA not in mover.op.traits and mover.op not in _PICKING:
        return None
    count = len(mover.inputs) if mover.op is ops.Concat else 1
    floats = [build.like(node, x, scale, zero, axis=0) for x in mover.inputs[:count]]
    return build.emit(mover.op, [*floats, *mover.inputs[count:]], mover.attrs)[integers.index]


@rule(ops.Dequantize)
def own_quantize(node: Node, build: Builder) -> Replacement:
    """Each pair can then stay or go by itself."""
    integers, *parameters = node.inputs
    if integers.op is not ops.Quantize or integers.has_one_use:
        return None
    return build.like(node, build.like(integers.producer, *integers.producer.inputs), *parameters)


def _is_pair(value: Value) -> bool:
    if value.op is not ops.Dequantize or value.producer.inputs[0].op is not ops.Quantize:
        return False
    return all(map(_has_known_parameters, [value.producer, value.producer.inputs[0].producer]))


def _unrounded(build: Builder, pair: Value) -> Value:
    quantize = pair.producer.inputs[0].producer
    (step, offset), (scale, zero) = _parameters(quantize), _parameters(pair.producer)
    x, limits = quantize.inputs[0], np.iinfo(quantize.output.dtype)
    if step.size == 1 and np.array_equal(step, scale) and np.array_equal(offset, zero):
        low, high = sorted(float((limit - zero) * scale) for limit in (limits.min, limits.max))
        return build.Clip(x, low=low, high=high)
    levels = build.Clip(build.Add(build.Div(x, step), offset), low=limits.min, high=limits.max)
    return build.Mul(build.Sub(levels, zero), scale)


def _stays_quantised(graph: Graph, layer: Node) -> bool:
    if layer.op not in (ops.Conv, ops.Dense) or not (support := graph.target and graph.target.int8):
        return False
    x, weight, bias = layer.inputs
    is_quantised = _is_pair(x) and is_quantised_weight(weight) and bias.const is not None
    return is_quantised and support.holds(layer)


def keep_what_the_target_holds(graph: Graph) -> None:
    if not any(node.op is ops.Dequantize for node in graph) or any(node.refusal for node in graph):
        return
    build = Rewriter(graph)
    build.erase_dead()
    apply_rules(graph, [dequantize_earlier, own_quantize])
    kept = {node for node in graph if _stays_quantised(graph, node)}
    is_changed = False
    for node in graph.sorted():
        if node not in graph or node.op is not ops.Dequantize:
            continue
        uses = [(user, place) for user, place in node.output.uses if user not in kept]
        if uses and (_is_pair(node.output) or is_quantised_weight(node.output)):
            build.origins, is_changed = node.origins, True
            plain = (_unrounded if _is_pair(node.output) else as_float)(build, node.output)
            plain.label = plain.label or node.output.label
            build.redirect([(use, plain) for use in uses])
    build.erase_dead()
    if is_changed:
        note_floats(graph, len(kept))


def note_floats(graph: Graph, kept: int = 0) -> None:
    result = "the result is the float model that it stands for; --int8 can quantise that"
    if kept:
        result = f"{kept} of its layers keep their integers, and the rest is in float"
    if graph.target:
        graph.info.note(f"the source is quantised, and {result}")
