"""Matrix products."""

from __future__ import annotations

from nnconv import ops
from nnconv.formats.pt2.lift.operands import Scalar, promoted
from nnconv.formats.pt2.lift.registry import TorchNode, aten
from nnconv.formats.pt2.lift.rules.arithmetic import scaled
from nnconv.ir import Value
from nnconv.ops import Builder, Steps
from nnconv.ops.library import algebra


@aten("linear")
def linear(
    node: TorchNode, build: Builder, x: Value, *, weight: Value, bias: Value | None = None
) -> Value:
    is_plain = weight.rank == 2 and (bias is None or bias.shape == weight.shape[:1])
    if is_plain and weight.const is not None and (bias is None or bias.const is not None):
        return build.Dense(x, weight, bias or build.full(weight.shape[:1], 0, x.dtype))
    y = algebra.matmul(build, x, build.transpose(weight, reversed(range(weight.rank))))
    return y if bias is None else build.Add(y, bias)


@aten("matmul linalg_matmul dot vdot")
def matmul(
    node: TorchNode,
    build: Builder,
    x: Value,
    *,
    other: Value | None = None,
    tensor: Value | None = None,
) -> Value:
    return algebra.matmul(build, x, other or tensor)  # type: ignore[arg-type]


@aten("mm bmm")
def matrix_product(node: TorchNode, build: Builder, x: Value, *, mat2: Value) -> Value:
    return algebra.matmul(build, x, mat2)


@aten("mv")
def matrix_times_vector(node: TorchNode, build: Builder, x: Value, *, vec: Value) -> Value:
    return algebra.matmul(build, x, vec)


@aten("addmm")
def add_product(
    node: TorchNode,
    build: Builder,
    x: Value,
    *,
    mat1: Value,
    mat2: Value,
    beta: Scalar = 1,
    alpha: Scalar = 1,
) -> Value:
    if beta == alpha == 1 and mat2.rank == 2 and x.dtype.kind == "f":
        return linear(node, build, mat1, weight=build.transpose(mat2, (1, 0)), bias=x)
    y = scaled(build, algebra.matmul(build, mat1, mat2), alpha)
    return y if beta == 0 else build.Add(y, scaled(build, x, beta))


@aten("baddbmm")
def add_products(
    node: TorchNode,
    build: Builder,
    x: Value,
    *,
    batch1: Value,
    batch2: Value,
    beta: Scalar = 1,
    alpha: Scalar = 1,
) -> Value:
    return add_product(node, build, x, mat1=batch1, mat2=batch2, beta=beta, alpha=alpha)


@aten("outer")
def outer(node: TorchNode, build: Builder, x: Value, *, vec2: Value) -> Value:
    return build.Mul(*promoted(build, build.unsqueeze(x, [1]), vec2))


@aten("einsum", ignores=("path",))
def einsum(node: TorchNode, build: Builder, *, equation: str, tensors: list[Value]) -> Value:
    return ops.einsum(build, equation, *tensors)


@aten("tensordot")
def tensordot(
    node: TorchNode, build: Builder, x: Value, *, other: Value, dims_self: Steps, dims_other: Steps
) -> Value:
    return algebra.tensordot(build, x, other, dims_self, dims_other)


@aten("bilinear")
def bilinear(
    node: TorchNode,
    build: Builder,
    *,
    input1: Value,
    input2: Value,
    weight: Value,
    bias: Value | None = None,
) -> Value:
    y = ops.einsum(build, "...i,oij,...j->...o", input1, weight, input2)
    return y if bias is None else build.Add(y, bias)
