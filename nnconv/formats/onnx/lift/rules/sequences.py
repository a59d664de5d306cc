"""Sequences and optional values whose contents are known before the model runs."""

from __future__ import annotations

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.onnx.lift.context import known_ints, known_sizes
from nnconv.formats.onnx.lift.registry import OnnxNode, onnx_op
from nnconv.ir import BOOL, INT64, Type, Value
from nnconv.limits import MAX_PARTS
from nnconv.ops import Builder
from nnconv.ops.define import op, require
from nnconv.ops.library.indexing import stack, unstack
from nnconv.sizes import fixed


@op()
def Sequence(*items: Value) -> Type:
    """Holds its items until the rules below take them out again. No target can run it."""
    return Type(BOOL, (1,))


def _items(sequence: Value) -> list[Value]:
    while sequence.op is ops.Identity:
        sequence = sequence.producer.inputs[0]
    if sequence.op is not Sequence:
        raise UnsupportedError("the items of its sequence are not known until the model runs")
    return list(sequence.producer.inputs)


def _position(position: Value, count: int, last: int) -> int:
    (index,) = known_ints(position, "position")
    require(-count <= index <= last, f"position {index} is outside a sequence of {count}")
    return index


@onnx_op("SequenceConstruct", "SequenceEmpty", ignores=("dtype",))
def construct(node: OnnxNode, build: Builder, *items: Value) -> Value:
    node.keep_in_onnx()
    return build.Sequence(*items)


@onnx_op("SplitToSequence")
def split(
    node: OnnxNode,
    build: Builder,
    x: Value,
    lengths: Value | None = None,
    *,
    axis: int = 0,
    keepdims: int = 1,
) -> Value:
    if lengths is not None and not lengths.rank and not keepdims:
        node.dispute_shape()  # inference keeps the axis; PyTorch and onnxruntime drop it
    node.keep_in_onnx()
    if lengths is not None and lengths.rank:
        return build.Sequence(*build.split(x, axis, known_sizes(lengths, "lengths")))
    size = fixed(x.shape[axis], "the axis to split")
    (step,) = (1,) if lengths is None else known_ints(lengths, "lengths")
    require(step > 0 and size <= step * MAX_PARTS, f"it cannot split {size} into parts of {step}")
    if step == 1 and not keepdims:
        return build.Sequence(*unstack(build, x, axis))
    sizes = [min(step, size - start) for start in range(0, size, step)]
    return build.Sequence(*build.split(x, axis, sizes))


@onnx_op("SequenceAt")
def item(node: OnnxNode, build: Builder, sequence: Value, position: Value) -> Value:
    items = _items(sequence)
    return items[_position(position, len(items), len(items) - 1)]


@onnx_op("SequenceInsert")
def insert(
    node: OnnxNode, build: Builder, sequence: Value, x: Value, position: Value | None = None
) -> Value:
    count = len(items := _items(sequence))
    items.insert(count if position is None else _position(position, count, count), x)
    return build.Sequence(*items)


@onnx_op("SequenceErase")
def erase(node: OnnxNode, build: Builder, sequence: Value, position: Value | None = None) -> Value:
    count = len(items := _items(sequence))
    del items[-1 if position is None else _position(position, count, count - 1)]
    return build.Sequence(*items)


@onnx_op("SequenceLength")
def length(node: OnnxNode, build: Builder, sequence: Value) -> Value:
    return build.constant(len(_items(sequence)), INT64)


@onnx_op("ConcatFromSequence")
def concat(
    node: OnnxNode, build: Builder, sequence: Value, *, axis: int, new_axis: int = 0
) -> Value:
    items = _items(sequence)
    return stack(build, items, axis) if new_axis else build.concat(items, axis)


@onnx_op("Optional", "OptionalGetElement", ignores=("type",))
def present_value(node: OnnxNode, build: Builder, x: Value | None = None) -> Value:
    node.keep_in_onnx()
    if x is None:
        raise UnsupportedError("its value is absent")
    return build.Identity(x)


@onnx_op("OptionalHasElement")
def is_present(node: OnnxNode, build: Builder, x: Value | None = None) -> Value:
    node.keep_in_onnx()
    return build.constant(x is not None, BOOL)
