"""Passes that restate a layer so that the runtime picks a faster kernel for it."""

from __future__ import annotations

from nnconv import (
    Builder,
    Graph,
    Node,
    Size,
    Value,
    apply_rules,
    ops,
    register_pass,
    register_rules,
    rule,
)
from nnconv.ops import Step
from nnconv.sizes import is_fixed, product

PACK = 4
"""ncnn's vector kernels need a multiple of this many channels or rows."""


def _has_products(node: Node, least: int) -> bool:
    """In a small layer, what a change of form adds costs more than it gains."""
    products = product(node.output.shape) * product(node.inputs[1].shape[1:])
    return not is_fixed(products) or products >= least


def _is_faster_in_2d(node: Node, layer: Step) -> bool:
    x = node.inputs[0]
    if layer.op in (ops.MaxPool, ops.AveragePool):
        return x.op is ops.Reshape  # a pool gains nothing itself, and only follows its neighbour
    outputs, inputs, _ = node.inputs[1].shape
    if not (is_fixed(outputs) and is_fixed(inputs)):
        return False
    if layer.attrs["group"] > 1:
        # Unpacked groups run as one layer each.
        return (outputs % PACK == 0 or inputs >= PACK) and _has_products(node, 2**14)
    if layer.op is ops.ConvTranspose:
        return _has_products(node, 2**12)
    return outputs >= 32 and inputs >= PACK and _has_products(node, 2**19)


@rule(ops.Conv, ops.ConvTranspose, ops.Activated, ops.MaxPool, ops.AveragePool)
def window_as_2d(node: Node, build: Builder) -> Value | None:
    layer, activation = ops.steps_of(node)
    (op, attrs), x = layer, node.inputs[0]
    if op is ops.Dense or x.rank != 3 or x.shape[0] != 1 or not _is_faster_in_2d(node, layer):
        return None
    flat = {name: (1, *attrs[name]) for name in ("kernel", "strides", "dilations") if name in attrs}
    pads = attrs["pads"] if isinstance(attrs["pads"], str) else ((0, 0), *attrs["pads"])
    images = [build.unsqueeze(value, [2]) if value.rank == 3 else value for value in node.inputs]
    y = ops.with_steps(build, Step(op, attrs | flat | {"pads": pads}), activation, *images)
    return build.squeeze(y, [2])


@rule(ops.Conv, ops.Activated)
def multiplier_as_copies(node: Node, build: Builder) -> Value | None:
    """A plain depthwise convolution of copies of the input, then its channels put in order."""
    (op, attrs), activation = ops.steps_of(node)
    x, weight, bias = node.inputs
    if op is not ops.Conv or x.rank != 4 or weight.shape[1] != 1:
        return None
    channels, outputs = attrs["group"], weight.shape[0]
    if channels == 1 or not is_fixed(outputs) or not _has_products(node, 2**12):
        return None
    copies = outputs // channels
    # Groups of whole packs are fast already, and only 3x3 has an unpacked depthwise kernel.
    gains = copies % PACK != 0 or (copies == PACK and channels >= 16)
    if not (1 < copies < 8 and gains and (outputs % PACK == 0 or weight.shape[2:] == (3, 3))):
        return None
    by_copy = [_swapped(build, value, 0, channels, copies) for value in (weight, bias)]
    layer = Step(op, attrs | {"group": outputs})
    y = ops.with_steps(build, layer, activation, build.concat([x] * copies, 1), *by_copy)
    return _swapped(build, y, 1, copies, channels)


def _swapped(build: Builder, x: Value, axis: int, outer: Size, inner: Size) -> Value:
    """Along an axis of (outer, inner) elements, the order (inner, outer)."""
    cells = build.reshape(x, (*x.shape[:axis], outer, inner, *x.shape[axis + 1 :]))
    return build.reshape(build.move_axis(cells, axis, axis + 1), x.shape)


def _mixes_all_channels(reader: Node) -> bool:
    op, attrs = ops.steps_of(reader)[0]
    return op is ops.Conv and attrs["group"] == 1 and reader.inputs[1].const is not None


@rule(ops.Conv, ops.Activated)
def shuffle_into_weights(node: Node, build: Builder) -> Value | None:
    """conv(shuffle(x), w)  ->  conv(x, w with its inputs unshuffled)"""
    shuffled, weight, bias = node.inputs
    if not _mixes_all_channels(node) or shuffled.op is not ops.Reshape:
        return None
    (swapped,) = shuffled.producer.inputs
    if swapped.op is not ops.Transpose or swapped.producer.attrs["perm"] != (0, 2, 1, 3, 4):
        return None
    (cells,) = swapped.producer.inputs
    _, outer, inner, *space = cells.shape
    if shuffled.shape[1:] != (outer * inner, *space) or not shuffled.has_one_use:
        return None
    x = cells.producer.inputs[0] if cells.op is ops.Reshape else cells
    kernel = _swapped(build, weight, 1, inner, outer)
    return build.like(node, build.reshape(x, shuffled.shape), kernel, bias)


@register_pass("gemm")
def gemm(graph: Graph, *, min_rows: int = 5, min_weights: int = 2**12) -> None:
    """Run large Dense layers as Gemm, unless their rows come in fours."""

    @rule(ops.Dense, ops.Activated)
    def dense_as_gemm(node: Node, build: Builder) -> Value | None:
        layer, activation = ops.steps_of(node)
        x, weight, bias = node.inputs
        rows = product(x.shape[:-1])
        if layer.op is not ops.Dense or weight.const is None or bias.const is None:
            return None
        if weight.const.size < min_weights or not _has_products(node, 2**17):
            return None
        # InnerProduct is as fast wherever it can pack the rows.
        if is_fixed(rows) and (rows < min_rows or rows % PACK == 0):
            return None
        y = build.Gemm(*node.inputs)
        return build.emit(activation.op, [y], activation.attrs)[0] if activation else y

    if graph.can_run(ops.Gemm):
        apply_rules(graph, [dense_as_gemm])


register_rules("as-2d", "Run 1-D convolutions as 2-D ones of height 1.", window_as_2d)
register_rules(
    "depth-multiplier",
    "Run depth multipliers as plain depthwise convolutions of copies.",
    multiplier_as_copies,
    shuffle_into_weights,
)
