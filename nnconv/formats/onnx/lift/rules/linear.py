"""Matrix products."""

from __future__ import annotations

from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.frontend.quantised import as_float, is_quantised_weight, transposed_matrix
from nnconv.formats.onnx.lift.registry import OnnxNode, onnx_op
from nnconv.ir import Value
from nnconv.ops import Builder
from nnconv.ops.define import require
from nnconv.ops.library import algebra
from nnconv.ops.library.einsum import einsum as contract
from nnconv.sizes import is_fixed


def _times_matrix(build: Builder, x: Value, matrix: Value, bias: Value | None = None) -> Value:
    bias = bias or build.full(matrix.shape[1:], 0, x.dtype)
    return build.Dense(x, transposed_matrix(build, matrix), bias)


@onnx_op("MatMul", takes_quantised_weights=True)
def matmul(node: OnnxNode, build: Builder, a: Value, b: Value) -> Value:
    a = as_float(build, a)
    if is_quantised_weight(b) and b.rank == 2 and a.const is None:
        return _times_matrix(build, a, b)
    return algebra.matmul(build, a, as_float(build, b))


@onnx_op("Gemm", ignores=("broadcast",), takes_quantised_weights=True)
def gemm(
    node: OnnxNode,
    build: Builder,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    a, c = as_float(build, a), c and as_float(build, c)
    b = b if alpha == 1 and a.const is None else as_float(build, b)
    if a.dtype.kind != "f" and (alpha, beta) != (1, 1):
        raise UnsupportedError("it scales integers by a float")
    if node.opset < 7 and a.rank > 2:
        a = build.reshape(a, (a.shape[0], -1))
    require(a.rank == 2 or (a.rank > 0 and node.opset >= 29), "its operands must be matrices")
    a = build.move_axis(a, -1, -2) if transA and a.rank > 1 else a
    b = transposed_matrix(build, b) if transB else build.transpose(b, (0, 1))
    for given, size in zip(reversed(c.shape if c else ()), (b.shape[1], *a.shape[-2::-1])):
        if is_fixed(given) and is_fixed(size) and given not in (1, size):
            raise ModelError(f"its bias has {given} entries where the product has {size}")
    require(c is None or c.rank <= a.rank, "its bias has more axes than the product")
    if c is not None and beta != 1:
        c = build.Mul(c, beta) if beta else None
    if b.const is None and not is_quantised_weight(b):
        y = algebra.matmul(build, a, b)
        y = y if alpha == 1 else build.Mul(y, alpha)
    else:
        b = b if alpha == 1 or b.const is None else build.constant(b.const.scaled(alpha))
        if c is not None and c.shape in (b.shape[1:], (1, b.shape[1])):
            return _times_matrix(build, a, b, build.reshape(c, b.shape[1:]))
        y = _times_matrix(build, a, b)
    return y if c is None else build.Add(y, c)


@onnx_op("Einsum")
def einsum(node: OnnxNode, build: Builder, *inputs: Value, equation: str) -> Value:
    return contract(build, equation, *inputs)
