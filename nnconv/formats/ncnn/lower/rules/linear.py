"""Matrix products."""

from __future__ import annotations

from nnconv import ops
from nnconv.formats.backend.frames import broadcast_kinds, fit, framed
from nnconv.formats.ncnn.lower.lowering import lowers, respells
from nnconv.formats.ncnn.lower.net import Net, Weight, weight_of
from nnconv.ir import Node, Value
from nnconv.ir.sizes import product
from nnconv.ir.types import with_rank
from nnconv.passes.general.legalize import expand
from nnconv.rewrite import Replacement

_NO_BIAS, _PER_COLUMN = -1, 4


def kernel_and_bias(weight: Value, bias: Value) -> list[Weight]:
    """A layer's arrays, without the bias if it is all zeros."""
    kernel, offsets = weight_of(weight, tagged=True), weight_of(bias)
    return [kernel, offsets] if offsets.tensor.numpy().any() else [kernel]


@respells(ops.Dense)
def computed_weights(dense: Node, build: ops.Builder) -> Replacement:
    is_constant = all(value.const is not None for value in dense.inputs[1:])
    return None if is_constant else expand(dense, build)


@lowers(ops.Dense)
def dense(net: Net, node: Node, x: Value, weight: Value, bias: Value) -> Value:
    weights = kernel_and_bias(weight, bias)
    outputs, inputs = weights[0].tensor.shape
    params = {0: outputs, 1: len(weights) - 1, 2: outputs * inputs}
    rows = product(x.shape[:-1])
    if rows != 1:
        blob = net.blob(x, (rows, inputs))
        return net.layer("InnerProduct", [blob], (rows, outputs), params, weights)
    flattens_itself = len(net.held(x) or ()) in (1, 3)
    blob = net.blob(x, None if flattens_itself else (inputs,))
    return net.layer("InnerProduct", [blob], (outputs,), params, weights)


@lowers(ops.MatMul, ops.RowProducts)
def matmul(net: Net, node: Node, a: Value, b: Value) -> Value:
    shape = node.output.shape
    rank, is_swapped = len(shape), node.op is ops.RowProducts
    shapes = [with_rank(operand.shape, rank) for operand in (a, b)]
    frame = fit(shape, alone=[rank - 2, rank - 1], kinds=broadcast_kinds(shapes))
    blobs = [net.blob(operand, framed(own, frame)) for operand, own in zip((a, b), shapes)]
    return net.layer("MatMul", blobs, framed(shape, frame), {0: 1} if is_swapped else {})


@lowers(ops.Gemm)
def gemm(net: Net, node: Node, x: Value, weight: Value, bias: Value) -> Value:
    kernel, *offsets = kernel_and_bias(weight, bias)
    outputs, inputs = kernel.tensor.shape
    rows = product(x.shape[:-1])
    params = {3: 1, 5: 1, 6: 1, 8: outputs, 9: inputs, 10: _PER_COLUMN if offsets else _NO_BIAS}
    weights = [kernel, *[own._replace(tagged=True, exact=True) for own in offsets]]
    return net.layer("Gemm", [net.blob(x, (rows, inputs))], (rows, outputs), params, weights)
