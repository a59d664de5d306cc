"""Matrix products and attention."""

from __future__ import annotations

from math import inf

from nnconv import ops
from nnconv.formats.pt2.lift.operands import (
    Scalar,
    number,
    promoted,
)
from nnconv.formats.pt2.lift.registry import TorchNode, aten
from nnconv.formats.pt2.lift.rules.arithmetic import scaled
from nnconv.ir import BOOL, Value
from nnconv.ops import Builder, Steps
from nnconv.ops.define import require
from nnconv.ops.known import elements_of
from nnconv.ops.library import algebra
from nnconv.ops.library.attention import mask_scores
from nnconv.ops.library.infinities import is_masked_out
from nnconv.sizes import (
    fixed,
)


@aten("linear")
def linear(
    node: TorchNode, build: Builder, x: Value, *, weight: Value, bias: Value | None = None
) -> Value:
    is_plain = weight.rank == 2 and (bias is None or bias.shape == weight.shape[:1])
    if is_plain and weight.const is not None and (bias is None or bias.const is not None):
        return build.Dense(x, weight, bias or build.full(weight.shape[:1], 0, x.dtype))
    y = algebra.matmul(build, x, build.transpose(weight, reversed(range(weight.rank))))
    return y if bias is None else build.Add(y, bias)


@aten("matmul linalg_matmul dot")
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


@aten("scaled_dot_product_attention", ignores=("enable_gqa",), choices={"dropout_p": (0,)})
@aten("_scaled_dot_product_flash_attention_for_cpu", choices={"dropout_p": (0,)})
def attention(
    node: TorchNode,
    build: Builder,
    *,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: Scalar | None = None,
) -> Value:
    """A query that may see no key gives zeros."""
    q, k, v = query, key, value
    factor = fixed(q.shape[-1], "the width of its heads") ** -0.5 if scale is None else scale
    factor = number(factor, "its scale")
    if attn_mask is None:
        return build.Attention(q, k, v, scale=factor, causal=is_causal)
    require(not is_causal, "it is causal and has a mask too")
    mask = mask_scores(build, attn_mask, -inf) if attn_mask.dtype == BOOL else attn_mask
    is_empty = is_masked_out(build, mask, -1)
    if (known := elements_of(is_empty)) is not None and not known.any():
        return build.Attention(q, k, v, mask, scale=factor)
    y = build.Attention(q, k, v, build.Where(is_empty, 0, mask), scale=factor)
    return build.Mul(y, build.cast(build.Not(is_empty), y.dtype))
