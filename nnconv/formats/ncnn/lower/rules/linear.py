"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence

from nnconv import ops
from nnconv.formats.backend.decompositions import has_computed_parameters
from nnconv.formats.ncnn.lower import int8
from nnconv.formats.ncnn.lower.net import Net, Weight, expands_if, lowers, weight_of
from nnconv.ir import Node, Value
from nnconv.sizes import product
from nnconv.tensor import Tensor

_NO_BIAS, _PER_COLUMN = -1, 4
_MULTIPLY = 2


def kernel_and_bias(weight: Value, bias: Value) -> list[Weight]:
    """A layer's arrays, without the bias if it is all zeros."""
    kernel, offsets = weight_of(weight, tagged=True), weight_of(bias)
    return [kernel, offsets] if offsets.tensor.numpy().any() else [kernel]


@expands_if(ops.Dense)
def is_computed(dense: Node) -> bool:
    return has_computed_parameters(dense) and not int8.is_int8_layer(dense)


def _int8_dense(net: Net, x: Value, weight: Value, bias: Value) -> Value:
    (source, factors), weights = int8.dense_input(x), int8.int8_arrays(x, weight, bias)
    outputs, inputs = weights[0].tensor.shape
    rows = () if (count := product(x.shape[:-1])) == 1 else (count,)
    blob = net.blob(source, (*rows, inputs))
    if factors is not None:
        row = net.data(factors[None] if rows else factors)
        blob = net.layer("BinaryOp", [blob, row], None, {0: _MULTIPLY})
    params = {0: outputs, 1: 1, 2: outputs * inputs} | int8.INT8_TERM
    return net.layer("InnerProduct", [blob], (*rows, outputs), params, weights)


@lowers(ops.Dense)
def dense(net: Net, node: Node, x: Value, weight: Value, bias: Value) -> Value:
    if int8.is_int8_layer(node):
        return _int8_dense(net, x, weight, bias)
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
    rank = node.output.rank
    blobs, shape = net.aligned(node, alone=[rank - 2, rank - 1])
    return net.layer("MatMul", blobs, shape, {0: 1} if node.op is ops.RowProducts else {})


@lowers(ops.Gemm)
def gemm(net: Net, node: Node, x: Value, weight: Value, bias: Value) -> Value:
    if int8.is_int8_layer(node):
        return _int8_dense(net, x, weight, bias)
    kernel = weight_of(weight, tagged=True)
    return gemm_layer(net, x, kernel.tensor.shape, kernel, weight_of(bias).tensor)


def gemm_layer(
    net: Net,
    x: Value,
    shape: tuple[int, ...],
    kernel: Weight,
    bias: Tensor | None,
    quantization: int = 0,
    scales: Sequence[Weight] = (),
) -> Value:
    """`shape` is (outputs, inputs), however the kernel is packed."""
    (outputs, inputs), rows = shape, product(x.shape[:-1])
    offsets = [Weight(bias, True, exact=True)] if bias is not None and bias.numpy().any() else []
    params = {3: 1, 5: 1, 6: 1, 8: outputs, 9: inputs, 10: _PER_COLUMN if offsets else _NO_BIAS}
    params |= {18: quantization} if quantization else {}
    weights = [kernel, *offsets, *scales]
    return net.layer("Gemm", [net.blob(x, (rows, inputs))], (rows, outputs), params, weights)
