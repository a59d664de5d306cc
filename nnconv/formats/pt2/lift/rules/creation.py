"""Ops that make or fill tensors. Memory that PyTorch leaves unset holds zeros."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from nnconv.errors import UnsupportedError
from nnconv.formats.pt2.lift.operands import Scalar, number, tensor
from nnconv.formats.pt2.lift.registry import TorchNode, aten
from nnconv.ir import BOOL, FLOAT32, Shape, Size, Value
from nnconv.limits import MAX_MADE_ELEMENTS
from nnconv.ops import Builder
from nnconv.ops.define import require
from nnconv.ops.library import indexing
from nnconv.sizes import Expr, at_most, fixed, is_fixed, maximum


def _filled(node: TorchNode, build: Builder, shape: Sequence[Size], value: Scalar | None) -> Value:
    require(not any(at_most(size, -1) for size in shape), f"{list(shape)} is not a shape")
    if value is None:
        value = 1 if "ones" in node.op else 0
    element = tensor(build, value, node.dtype)
    if element.scalar is None:
        return build.broadcast_to(element, shape)
    return build.full(shape, element.scalar, node.dtype)


@aten("zeros ones empty full new_zeros new_ones new_empty new_full", ignores=("dtype",))
@aten(
    "empty_strided new_empty_strided empty_permuted", ignores=("dtype", "stride", "physical_layout")
)
def full(
    node: TorchNode,
    build: Builder,
    x: Value | None = None,
    *,
    size: Shape,
    fill_value: Scalar | None = None,
) -> Value:
    return _filled(node, build, size, fill_value)


@aten("zeros_like ones_like empty_like full_like zero fill", ignores=("dtype",))
def full_like(
    node: TorchNode,
    build: Builder,
    x: Value,
    *,
    fill_value: Scalar | None = None,
    value: Scalar | None = None,
) -> Value:
    return _filled(node, build, x.shape, value if fill_value is None else fill_value)


@aten("scalar_tensor", ignores=("dtype",))
def scalar_tensor(node: TorchNode, build: Builder, *, s: Scalar) -> Value:
    return tensor(build, s, node.dtype)


@aten("copy")
def copy(node: TorchNode, build: Builder, x: Value, *, src: Scalar) -> Value:
    y = tensor(build, src, x.dtype)
    return build.broadcast_to(build.squeeze(y, range(y.rank - x.rank)), x.shape)


@aten("arange", ignores=("dtype",))
def arange(
    node: TorchNode, build: Builder, *, end: Scalar, start: Scalar = 0, step: Scalar = 1
) -> Value:
    step = number(step, "its step")
    first, last = (int(x) if isinstance(x, float) and x % 1 == 0 else x for x in (start, end))
    if isinstance(first, int | Expr) and isinstance(last, int | Expr) and step % 1 == 0:
        return indexing.arange(build, first, last, int(step), node.dtype)
    first = number(start, "the start of a range with fractions")
    count = math.ceil((number(end, "the end of a range with fractions") - first) / step)
    require(0 <= count <= MAX_MADE_ELEMENTS >> 4, f"it cannot make {count} numbers")
    return build.constant(first + step * np.arange(count), node.dtype)


@aten("linspace", ignores=("dtype",))
def linspace(node: TorchNode, build: Builder, *, start: Scalar, end: Scalar, steps: Size) -> Value:
    is_short = is_fixed(steps) and steps <= MAX_MADE_ELEMENTS >> 10
    if is_short and isinstance(start, int | float) and isinstance(end, int | float):
        return build.constant(np.linspace(start, end, fixed(steps, "its length")), node.dtype)
    first, last = tensor(build, start, FLOAT32), tensor(build, end, FLOAT32)
    step = build.Div(build.Sub(last, first), build.size(maximum(steps - 1, 1), FLOAT32))
    return build.Add(build.Mul(build.arange(steps, FLOAT32), step), first)


@aten("eye", ignores=("dtype",))
def eye(node: TorchNode, build: Builder, *, n: Size, m: Size | None = None) -> Value:
    return build.Equal(indexing.diagonal_offsets(build, n, n if m is None else m), 0)


@aten("tril triu")
def triangle(node: TorchNode, build: Builder, x: Value, *, diagonal: Size = 0) -> Value:
    compare = build.GreaterOrEqual if node.op == "triu" else build.LessOrEqual
    is_kept = compare(indexing.diagonal_offsets(build, *x.shape[-2:]), build.size(diagonal))
    if x.dtype == BOOL:
        return build.And(is_kept, x)
    return build.Where(is_kept, x, build.constant(0, x.dtype))


@aten("one_hot")
def one_hot(node: TorchNode, build: Builder, x: Value, *, num_classes: Size = -1) -> Value:
    if num_classes == -1:
        raise UnsupportedError("its number of classes depends on the data")
    return indexing.one_hot(build, x, num_classes, -1)
