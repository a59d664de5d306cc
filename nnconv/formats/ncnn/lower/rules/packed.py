"""Layers with integer weights that need no calibration."""

from __future__ import annotations

import numpy as np

from nnconv import ops
from nnconv.errors import OptionError
from nnconv.formats.ncnn.lower.ids import find_ids
from nnconv.formats.ncnn.lower.net import Net, Weight, expands_if, lowers, weight_of
from nnconv.formats.ncnn.lower.releases import BLOCKS_RELEASE, note_release
from nnconv.formats.ncnn.lower.rules.linear import gemm_layer
from nnconv.formats.ncnn.lower.rules.recurrent import lacking, recurrent_layer
from nnconv.ir import Graph, Node, Value
from nnconv.ir.model import WeightForm
from nnconv.tensor import RowWise, Strided, Tensor, packed_nibbles

_BLOCKS = (32, 64, 128)
_ONE_SCALE = 2
_SCALE_SPREAD = 16
"""The Gemm's own results are at most this much larger than the layer's, so they fit float16."""


def weight_form(graph: Graph, bits: int, block: int | None) -> WeightForm:
    """Rows with one scale run on every release, and three times as fast as blocks."""
    assert graph.target is not None
    block = _BLOCKS[0] if bits == 4 and block is None else block
    if block not in (None, *_BLOCKS):
        raise OptionError(f"ncnn's blocks hold 32, 64 or 128 weights, not {block}")
    if block and (graph.target.release or BLOCKS_RELEASE) < BLOCKS_RELEASE:
        raise OptionError(
            f"int4 weights and blocks need ncnn {BLOCKS_RELEASE} or later, but --ncnn-release is "
            f"{graph.target.release}; use --weights int8"
        )
    ids = find_ids(graph)

    def holds(node: Node) -> bool:
        return node.inputs[1] in ids if node.op is ops.Gather else _is_one_layer(node)

    note = "ncnn has no fast kernel for int4: it is smaller than int8, but slower than float"
    return WeightForm(block, bits == 8, holds, note if bits == 4 else "")


def _is_one_layer(recurrent: Node) -> bool:
    return recurrent.inputs[0].shape[0] == 1 and not lacking(recurrent)


def _constant(value: Value) -> Tensor:
    return value.producer.attrs["value"]


@expands_if(ops.PackedDense)
def has_other_blocks(node: Node) -> bool:
    is_in_rows = node.attrs["bits"] == 8 and node.inputs[2].shape[1] == 1
    is_computed = any(value.const is None for value in node.inputs[1:])
    return is_computed or not (is_in_rows or node.attrs["block"] in _BLOCKS)


@lowers(ops.PackedDense)
def packed_dense(
    net: Net, node: Node, x: Value, weight: Value, scale: Value, bias: Value, bits: int, block: int
) -> Value:
    integers, scales = _constant(weight), _constant(scale)
    if bits == 8 and scales.shape[1] == 1:
        return _in_rows(net, x, integers, scales.numpy().ravel(), weight_of(bias).tensor)
    shape = integers.shape
    if bits == 4:
        integers = packed_nibbles(integers, 0, -(-shape[1] // 2))
    multipliers = Weight(RowWise(np.reciprocal, [scales], scales.shape[1:]))
    term = 100 * bits + _BLOCKS.index(block)
    y = gemm_layer(net, x, shape, Weight(integers), weight_of(bias).tensor, term, [multipliers])
    note_release(net.graph, y.producer)
    return y


def _in_rows(net: Net, x: Value, integers: Tensor, scales: np.ndarray, bias: Tensor) -> Value:
    """ncnn's Gemm has one scale for all its weights, so each output gets its own afterwards."""
    common = max(np.abs(scales).max() / _SCALE_SPREAD, np.float32(1e-30))
    common = min(common, max(np.median(np.abs(scales)), common / _SCALE_SPREAD))
    multiplier = Weight(Strided(np.array([1 / common], np.float32)))
    kernel = Weight(integers, tagged=True)
    y = gemm_layer(net, x, integers.shape, kernel, None, _ONE_SCALE, [multiplier])
    y = net.layer("BinaryOp", [y, net.data([scales / common])], params={0: 2})
    offsets = bias.numpy()
    return net.layer("BinaryOp", [y, net.data([offsets])], params={0: 0}) if offsets.any() else y


@expands_if(ops.PackedRecurrent)
def is_unusual(node: Node) -> bool:
    is_computed = any(value.const is None for value in node.inputs[-2:])
    return is_computed or not _is_one_layer(node)


@lowers(ops.PackedRecurrent)
def packed_recurrent(net: Net, node: Node, *operands: Value, layer: ops.Step) -> list[Value]:
    scales = [_constant(value).numpy()[..., None] for value in operands[-2:]]
    return recurrent_layer(net, node, operands[:-2], layer.attrs, [Strided(1 / s) for s in scales])
