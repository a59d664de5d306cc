"""Reads from the source's graph what each element of an output is: its part, channel and size."""

from __future__ import annotations

from collections.abc import Mapping
from enum import IntEnum
from functools import reduce
from itertools import accumulate
from typing import Any

import numpy as np

from nnconv import ops
from nnconv.ir import Graph, Node, Shape, Trait, Value
from nnconv.sizes import FreeSizeError, evaluate, is_fixed, static

NO_CHANNEL = -1
_DEEPEST = 64
"""How many layers back an output is followed. A residual stream would go on for hundreds."""


class Kind(IntEnum):
    SUM = 0
    """May be small because its terms cancel, and then still has their rounding errors."""
    FACTOR = 1
    """Such as an exponential, whose error shrinks with it."""
    SIGMOID = 2
    """The same, but for a fixed error in onnxruntime."""


ELEMENT = np.dtype([("part", "i4"), ("channel", "i4"), ("gain", "f4"), ("kind", "i4")])
"""A part is an operand of a Concat. The gain is how large the weights and constants make the
element if the last weighted layer reads values of size 1. A makeup is an array of these that
broadcasts to its tensor."""

_KINDS = dict.fromkeys([ops.Softmax, ops.Exp, ops.Reciprocal], Kind.FACTOR)
_KINDS[ops.Sigmoid] = Kind.SIGMOID
_KEEP_SIZE = {ops.Identity, ops.Cast, ops.Abs, ops.Neg, ops.Relu, ops.LeakyRelu, ops.Clip}
_KEEP_SIZE |= {ops.PRelu, ops.Swish, ops.HardSwish, ops.Gelu, ops.Mish}
_SUMS = {ops.Add, ops.Sub, ops.Max, ops.Min}
_POOLS = {ops.Reduce, ops.GlobalPool, ops.MaxPool, ops.AveragePool, ops.Resize, ops.Pad}
_POOLS |= {ops.DepthToSpace, ops.SpaceToDepth}


def unknown_makeup(rank: int) -> Any:
    return np.array((0, NO_CHANNEL, 1, Kind.SUM), ELEMENT).reshape([1] * rank)


def with_fields(makeup: Any, **fields: Any) -> Any:
    shape = np.broadcast_shapes(makeup.shape, *map(np.shape, fields.values()))
    changed = np.broadcast_to(makeup, shape).copy()
    for name, values in fields.items():
        changed[name] = values
    return changed


def along(axis: int, rank: int, values: Any) -> Any:
    return values.reshape([-1 if index == axis else 1 for index in range(rank)])


class Makeups:
    """Those of a graph's outputs, for inputs of given shapes."""

    def __init__(self, lifted: Graph, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self.part_names = [""]
        """The layer that makes each part. Part 0 is a tensor that was never joined."""
        self._outputs = {p.source_name: v for p, v in zip(lifted.output_ports, lifted.outputs)}
        self._sizes = {
            str(size): found
            for port, value in zip(lifted.input_ports, lifted.inputs)
            for size, found in zip(value.type.shape or (), shapes[port.source_name])
            if not is_fixed(size)
        }
        self._found: dict[Value, Any] = {}

    def of_output(self, name: str, shape: tuple[int, ...]) -> Any:
        value = self._outputs[name]
        if value.type.shape is not None and value.rank == len(shape):
            with np.errstate(all="ignore"):
                makeup = self._of(value, 0)
            if all(own in (1, size) for own, size in zip(makeup.shape, shape)):
                return makeup
        return unknown_makeup(len(shape))

    def _of(self, value: Value, depth: int) -> Any:
        if value not in self._found:
            try:
                makeup = self._traced(value, depth + 1) if depth < _DEEPEST else None
            except (FreeSizeError, ValueError):  # a size that the inputs do not settle
                makeup = None
            is_known = makeup is not None and makeup.size and np.isfinite(makeup["gain"]).all()
            self._found[value] = makeup if is_known else unknown_makeup(value.rank)
        return self._found[value]

    def _traced(self, value: Value, depth: int) -> Any:
        node, op = value.producer, value.op
        if value.const is not None and value.dtype.kind in "fiub":
            return with_fields(unknown_makeup(0), gain=_magnitudes(value))
        if Trait.WEIGHTED in op.traits:
            return _weighted(node)
        if op is ops.Concat:
            return self._joined(node, [self._of(x, depth) for x in node.inputs])
        if Trait.ELEMENTWISE in op.traits or op is ops.Softmax:
            return _elementwise(node, [self._of(x, depth) for x in node.inputs])
        if op is ops.BatchNorm:
            return _normalized(node, self._of(node.inputs[0], depth))
        if op in _POOLS:
            sizes = enumerate(zip(node.inputs[0].shape, value.shape))
            return _pooled(self._of(node.inputs[0], depth), [i for i, (a, b) in sizes if a != b])
        if op is ops.Gather and node.inputs[0].const is None:  # a table may be huge
            return _gathered(node, self._of(node.inputs[0], depth))
        if Trait.MOVES_DATA in op.traits:
            return self._moved(value, self._of(node.inputs[0], depth))
        return None

    def _static(self, shape: Shape) -> tuple[int, ...]:
        return static([evaluate(size, self._sizes) for size in shape], "a size")

    def _joined(self, concat: Node, operands: list[Any]) -> Any:
        axis, pieces = concat.attrs["axis"], []
        for value, makeup in zip(concat.inputs, operands):
            parts = np.flatnonzero(np.bincount(makeup["part"].ravel()))
            renumbered = np.zeros(parts[-1] + 1, np.int32)
            renumbered[parts] = len(self.part_names) + np.arange(parts.size)
            self.part_names += [self.part_names[part] or _maker(value) for part in parts]
            pieces.append(with_fields(makeup, part=renumbered[makeup["part"]]))
        others = np.max([piece.shape for piece in pieces], axis=0)
        lengths = self._static(tuple(value.shape[axis] for value in concat.inputs))
        shapes = [(*others[:axis], length, *others[axis + 1 :]) for length in lengths]
        return np.concatenate(list(map(np.broadcast_to, pieces, shapes)), axis)

    def _moved(self, value: Value, makeup: Any) -> Any:
        node, op = value.producer, value.op
        if makeup.size == 1:
            return makeup.reshape([1] * value.rank)
        if op is ops.Transpose:
            return makeup.transpose(node.attrs["perm"])
        if op is ops.Expand:
            return makeup
        whole = np.broadcast_to(makeup, self._static(node.inputs[0].shape))
        if op is ops.Reshape:
            whole = whole.reshape(self._static(value.shape))
        elif op is ops.Tile:
            whole = np.tile(whole, self._static(node.attrs["repeats"]))
        elif op is ops.Split:
            ends = list(accumulate(self._static(node.attrs["sizes"])))
            whole = np.split(whole, ends, node.attrs["axis"])[value.index]
        elif op is ops.Slice:
            spans = map(self._static, node.attrs["spans"])
            whole = whole[tuple(slice(a, None if b < 0 else b, step) for a, b, step in spans)]
        else:
            return None
        return whole[tuple(slice(None if stride else 1) for stride in whole.strides)]


def _maker(value: Value) -> str:
    while Trait.MOVES_DATA in value.op.traits:
        value = value.producer.inputs[0]
    return value.label.name if value.label and not value.producer.inputs else value.producer.name


def _magnitudes(value: Value) -> Any:
    assert value.const is not None
    return np.abs(value.const.numpy(), dtype=np.float32)


def _weighted(layer: Node) -> Any:
    _, weight, bias = layer.inputs
    if weight.const is None or bias.const is None or not weight.const.size:
        return None
    rows = weight.const.numpy().astype(np.float32, copy=False).reshape(weight.const.shape[0], -1)
    gains = np.sqrt(np.einsum("ij,ij->i", rows, rows)) + _magnitudes(bias)
    makeup = with_fields(unknown_makeup(1), channel=np.arange(gains.size), gain=gains)
    return along(ops.channel_axis(layer), layer.output.rank, makeup)


def _normalized(norm: Node, makeup: Any) -> Any:
    if any(x.const is None for x in norm.inputs[1:]):
        return None
    scale, shift = (along(norm.attrs["axis"], makeup.ndim, _magnitudes(x)) for x in norm.inputs[1:])
    return with_fields(makeup, gain=makeup["gain"] * scale + shift, kind=Kind.SUM)


def _elementwise(node: Node, operands: list[Any]) -> Any:
    """The parts and channels are those of the operand that has the most."""
    op, gains = node.op, [makeup["gain"] for makeup in operands]
    kinds = [makeup["kind"] for makeup, x in zip(operands, node.inputs) if x.const is None]
    gain, kind = 1, _KINDS.get(op, Kind.SUM)
    if op in _KEEP_SIZE:
        gain, kind = gains[0], operands[0]["kind"]
    elif op in _SUMS or op is ops.Where:
        gain = gains[-2] + gains[-1]
    elif op is ops.Mul:
        gain, kind = gains[0] * gains[1], reduce(np.minimum, kinds, Kind.SIGMOID)
    elif op is ops.Div and node.inputs[1].const is not None:
        gain, kind = gains[0] / gains[1], operands[0]["kind"]
    elif op is ops.Div:
        gain, kind = gains[0], reduce(np.minimum, kinds[:-1], Kind.FACTOR)
    part = max((makeup["part"] for makeup in operands), key=np.ptp)
    channel = max((makeup["channel"] for makeup in operands), key=np.max)
    blank = unknown_makeup(node.output.rank)
    return with_fields(blank, part=part, channel=channel, gain=gain, kind=kind)


def _pooled(makeup: Any, axes: list[int]) -> Any:
    """Each element may come from anywhere along the axes."""

    def extremes(field: str) -> list[Any]:
        return [pick(makeup[field], tuple(axes), keepdims=True) for pick in (np.min, np.max)]

    first, last = extremes("channel")
    return with_fields(
        unknown_makeup(0),
        part=extremes("part")[0],
        channel=np.where(first == last, first, NO_CHANNEL),
        gain=extremes("gain")[1],
        kind=extremes("kind")[0],
    )


def _gathered(gather: Node, makeup: Any) -> Any:
    axis, indices = gather.attrs["axis"], gather.inputs[1]
    if indices.const is not None and makeup.shape[axis] > 1:
        return makeup.take(indices.const.numpy(), axis, mode="wrap")
    return _pooled(makeup, [axis]).take(np.zeros([1] * indices.rank, int), axis)
