"""The multiply-adds of core ops. Only convolutions and matrix products count."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from nnconv.ir import Graph, Node, Op, Origin, Size
from nnconv.ops.attention import Attention, MultiHeadAttention
from nnconv.ops.linear import Dense, Gemm, MatMul, steps_of
from nnconv.ops.merged import RowProducts
from nnconv.ops.packed import PackedDense, PackedRecurrent
from nnconv.ops.recurrent import Recurrent
from nnconv.ops.windows import Conv, ConvTranspose
from nnconv.sizes import evaluate, product


def _weighted(node: Node) -> Size:
    return product(node.output.shape) * product(node.inputs[1].shape[1:])


def _transposed(node: Node) -> Size:
    """Each input element meets every kernel element of its group's outputs."""
    x, weight = node.inputs[:2]
    attrs = steps_of(node)[0].attrs
    return product(x.shape) * (weight.shape[0] // attrs["group"]) * product(weight.shape[2:])


def _matrix_product(node: Node) -> Size:
    return product(node.output.shape) * node.inputs[0].shape[-1]


def _attention(node: Node) -> Size:
    q, k, v = node.inputs[:3]
    return product(node.output.shape[:-1]) * k.shape[-2] * (q.shape[-1] + v.shape[-1])


def _multi_head(node: Node) -> Size:
    data, weights = [*node.inputs[:3], node.output], node.inputs[3:11:2]
    projections = sum(product(x.shape[:2]) * product(w.shape) for x, w in zip(data, weights))
    pairs = product(node.output.shape[:2]) * data[1].shape[1]
    return projections + pairs * (weights[0].shape[0] + weights[2].shape[0])


def _recurrent(node: Node) -> Size:
    x, weight, recurrence = node.inputs[:3]
    return product(x.shape[:2]) * (product(weight.shape) + product(recurrence.shape))


_COUNTS: dict[Op, Callable[[Node], Size]] = {
    Attention: _attention,
    Conv: _weighted,
    ConvTranspose: _transposed,
    Dense: _weighted,
    Gemm: _weighted,
    MatMul: _matrix_product,
    RowProducts: _matrix_product,
    MultiHeadAttention: _multi_head,
    PackedDense: _weighted,
    PackedRecurrent: _recurrent,
    Recurrent: _recurrent,
}


def node_multiply_adds(node: Node) -> Size:
    count = _COUNTS.get(steps_of(node)[0].op)
    return count(node) if count else 0


def multiply_adds(lifted: Graph, sizes: Mapping[str, int] = {}) -> dict[Origin, Size | None]:
    """By source layer, and None for one with no core ops. A batch size not in `sizes` is 1."""
    known = {**dict.fromkeys(map(str, lifted.batch_sizes), 1), **sizes}
    counts: dict[Origin, Size | None] = {}
    for node in lifted:
        if not node.origins:
            continue
        layer = node.origins[0]
        op = steps_of(node)[0].op
        if op.domain:
            counts[layer] = None
        elif op in _COUNTS and (so_far := counts.get(layer, 0)) is not None:
            counts[layer] = so_far + evaluate(node_multiply_adds(node), known)
    return counts
