"""Matrix products."""

from __future__ import annotations

from math import prod

from nnconv import ops
from nnconv.formats.backend.decompositions import has_computed_parameters
from nnconv.formats.backend.frames import framed
from nnconv.formats.barracuda.lower.net import (
    BarracudaNet,
    dataset_of,
    decomposes,
    expands_if,
    lowers,
)
from nnconv.ir import Node, Value
from nnconv.rewrite import Replacement
from nnconv.sizes import is_fixed, product

_MAX_TERMS = 2**22


expands_if(ops.Dense)(has_computed_parameters)


@lowers(ops.Dense)
def dense(net: BarracudaNet, node: Node, x: Value, weight: Value, bias: Value) -> Value:
    """Dense flattens all but the batch, so rows within a sample take a 1x1 convolution."""
    kernel = dataset_of(weight).transpose(1, 0)
    inputs, outputs = kernel.shape
    biases = dataset_of(bias, 1, 1, 1, outputs)
    shape = framed(x.shape, net.frame(x, alone=[x.rank - 1]))
    result = (*shape[:3], outputs)
    if shape[1:3] != (1, 1):
        datasets = [kernel.reshape(1, 1, inputs, outputs), biases]
        tensor = net.tensor(x, shape)
        return net.layer("Conv2D", [tensor], result, datasets, stride=(1, 1), pad=(0, 0, 0, 0))
    tensor = net.tensor(x)
    tensor = tensor if tensor.shape[0] == shape[0] else net.reshape(tensor, shape)
    return net.layer("Dense", [tensor], result, [kernel.reshape(inputs, 1, 1, outputs), biases])


@decomposes(ops.MatMul)
def product_by_sums(node: Node, build: ops.Builder) -> Replacement:
    """Mul and ReduceSum run in every release, so MatMul is kept for when they take much memory."""
    a, b = node.inputs
    *stack, _, _ = shape = node.output.shape
    if prod(size for size in (*shape, a.shape[-1]) if is_fixed(size)) <= _MAX_TERMS:
        terms = build.Mul(build.unsqueeze(a, [-1]), build.unsqueeze(b, [-3]))
        return build.reduce("sum", terms, [-2], keep=False)
    if a.shape[:-2] == b.shape[:-2]:
        return None
    return build.MatMul(*[build.broadcast_to(x, (*stack, *x.shape[-2:])) for x in (a, b)])


@lowers(ops.MatMul)
def matmul(net: BarracudaNet, node: Node, a: Value, b: Value) -> Value:
    """At rank 4 it multiplies the (H, W) matrices of each N and C."""
    count = product(a.shape[:-2])
    stacks = [net.tensor(x, (count, *x.shape[-2:], 1)) for x in (a, b)]
    return net.layer("MatMul", stacks, (count, a.shape[-2], b.shape[-1], 1), pool=(4, 4))
