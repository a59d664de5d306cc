"""`weights`: stores the weights of dense, attention, recurrent and embedding layers as integers."""

from __future__ import annotations

from functools import cache
from typing import Any, Literal

import numpy as np

from nnconv import (
    Graph,
    Node,
    OptionError,
    Rewriter,
    UnsupportedError,
    Value,
    WeightForm,
    apply_rules,
    ops,
    register_pass,
    rule,
    tensor,
)
from nnconv.sizes import product

_LARGEST_ROTATION, _SMALLEST_ROTATION = 64, 8
_SIGNS = 0x9E3779B97F4A7C15
"""Bits with no pattern, so that inputs of one sign do not add up in one channel."""
_LEAST_WIDTH = 16
"""In a shorter row, the scale takes much of what is saved."""


@register_pass("weights", on_request=True)
def weights(
    graph: Graph, *, bits: Literal[4, 8] = 8, block: int | None = None, min_size: int = 2**12
) -> None:
    """Store the weights of dense, attention, recurrent and embedding layers as integers."""
    if graph.target is None or graph.target.weight_form is None:
        raise OptionError(f"{graph.target and graph.target.name} has no form for integer weights")
    form = graph.target.weight_form(graph, bits, block)

    def is_large(weight: Value) -> bool:
        is_float = weight.const is not None and weight.dtype == np.float32 and weight.rank >= 2
        return is_float and weight.const is not None and weight.const.size >= min_size

    @rule(ops.MultiHeadAttention)
    def projections_apart(node: Node, build: ops.Builder) -> Any:
        assert node.op.expand is not None
        has_large = any(map(is_large, node.inputs[3:11:2]))
        return node.op.expand(build, *node.inputs, **node.attrs) if has_large else None

    apply_rules(graph, [projections_apart])
    before, packer = _float_bytes(graph), _Packer(graph, form, bits)
    for node in graph.sorted():
        op = ops.steps_of(node)[0].op
        if op in (ops.Dense, ops.Gemm) and is_large(node.inputs[1]):
            packer.dense(node)
        elif op is ops.Gather and is_large(node.inputs[0]):
            packer.table(node)
        elif op is ops.Recurrent and any(map(is_large, node.inputs[1:3])):
            packer.recurrent(node)
    if not packer.layers:
        raise UnsupportedError(
            "it has no dense, attention, recurrent or embedding layer whose weights can be "
            "integers; for convolutions, use --int8 --data FILE"
        )
    share = 1 - _float_bytes(graph) / before
    graph.info.note(
        f"{packer.layers} layer(s) with {share:.0%} of the float weights now hold integers; "
        "check the answers, since no data was used"
    )
    if form.note:
        graph.info.note(form.note)


def _float_bytes(graph: Graph) -> int:
    """Scales are left out."""
    held = [node.output.const for node in graph if node.op is ops.Constant]
    floats = (x for x in held if x is not None and x.dtype == np.float32)
    return sum(4 * x.size for x in floats if not isinstance(x, tensor.RowWise))


@cache
def _rotation(size: int) -> Any:
    """A Hadamard matrix with some columns negated. Its transpose is its inverse."""
    matrix = np.ones((1, 1))
    while len(matrix) < size:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    signs = [-1 if _SIGNS >> bit & 1 else 1 for bit in range(size)]
    return (matrix * signs / np.sqrt(size)).astype(np.float32)


def _rotation_size(weight: tensor.Tensor) -> int:
    """It divides the rows, and its matrix is small beside the layer's. 0 if none does."""
    size = _LARGEST_ROTATION
    while size >= _SMALLEST_ROTATION and (weight.shape[1] % size or 32 * size**2 > weight.size):
        size //= 2
    return size if size >= _SMALLEST_ROTATION else 0


class _Packer:
    def __init__(self, graph: Graph, form: WeightForm, bits: int) -> None:
        self.build, self.form, self.bits = Rewriter(graph), form, bits
        self.layers = 0
        self._rotated: dict[tuple[Value, int], Value] = {}

    def dense(self, node: Node) -> None:
        build, (x, weight, bias) = self.build, node.inputs
        matrix = weight.const
        if matrix is None or bias.const is None or matrix.shape[1] < _LEAST_WIDTH:
            return
        build.origins = node.origins
        if self.form.rounds_inputs and (size := _rotation_size(matrix)):
            x, matrix = self._rotate(x, matrix, size)
        block = self.form.block or matrix.shape[1]
        integers, scales = tensor.quantized(matrix, self.bits, block, node.name)
        y = build.PackedDense(x, integers, scales, bias, bits=self.bits, block=block)
        if activation := ops.steps_of(node)[1]:
            (y,) = build.emit(activation.op, [y], activation.attrs)
        self._replace(node, y)

    def _rotate(self, x: Value, matrix: tensor.Tensor, size: int) -> tuple[Value, tensor.Tensor]:
        """The same products, with each outlier spread over `size` channels.

        A few huge channels would otherwise leave the others hardly any of the 255 steps.
        """
        build, rotation = self.build, _rotation(size)
        if (x, size) not in self._rotated:
            groups = build.reshape(x, (product(x.shape[:-1]) * (matrix.shape[1] // size), size))
            layer = ops.Gemm if build.graph.can_run(ops.Gemm) else ops.Dense
            (y,) = build.emit(layer, [groups, rotation, np.zeros(size, np.float32)], {})
            self._rotated[x, size] = build.reshape(y, x.shape)
        turned = tensor.RowWise(
            lambda rows: rows.reshape(-1, size) @ rotation.T, [matrix], matrix.shape[1:]
        )
        return self._rotated[x, size], turned

    def table(self, node: Node) -> None:
        build, (table, ids) = self.build, node.inputs
        matrix = table.const
        if matrix is None or table.rank != 2 or matrix.shape[1] < _LEAST_WIDTH:
            return
        if node.attrs["axis"] == 0 and self.form.holds(node):
            build.origins = node.origins
            parts = tensor.quantized(matrix, 8, matrix.shape[1], node.name)
            integers, scales = (build.Gather(part, ids, axis=0) for part in parts)
            self._replace(node, build.Mul(build.cast(integers, scales.dtype), scales))

    def recurrent(self, node: Node) -> None:
        matrices = [value.const for value in node.inputs[1:3] if value.const is not None]
        if len(matrices) < 2 or not self.form.holds(node):
            return
        integers, scales = [], []
        for matrix in matrices:
            directions, rows, width = matrix.shape
            parts = tensor.quantized(matrix.reshape(directions * rows, width), 8, width, node.name)
            integers.append(parts[0].reshape(*matrix.shape))
            scales.append(parts[1].reshape(directions, rows))
        self.build.origins = node.origins
        operands: list[Any] = [node.inputs[0], *integers, *node.inputs[3:], *scales]
        layer = ops.Step(node.op, dict(node.attrs))
        self._replace(node, self.build.emit(ops.PackedRecurrent, operands, {"layer": layer}))

    def _replace(self, node: Node, new: Any) -> None:
        self.build.replace(node, new)
        self.layers += 1
