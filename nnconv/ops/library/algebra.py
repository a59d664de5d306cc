"""NumPy's products and statistics, in core ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import inf

import numpy as np

from nnconv.ir import BOOL, FLOAT32, Value
from nnconv.ir.types import same_size
from nnconv.ops.builder import Builder, normal_axis
from nnconv.ops.library.indexing import flip
from nnconv.ops.movement import replaced
from nnconv.sizes import fixed, product


def matmul(build: Builder, a: Value, b: Value) -> Value:
    """Either operand may be a vector."""
    if b.rank == 1:
        return build.squeeze(matmul(build, a, build.unsqueeze(b, [1])), [-1])
    if b.rank == 2 and b.const is not None and a.const is None and a.dtype == FLOAT32:
        return build.Dense(a, build.transpose(b, (1, 0)), np.zeros(b.const.shape[1]))
    if a.rank == 1:
        return build.squeeze(build.MatMul(build.unsqueeze(a, [0]), b), [-2])
    return build.MatMul(a, b)


def tensordot(
    build: Builder, a: Value, b: Value, a_axes: Sequence[int], b_axes: Sequence[int]
) -> Value:
    a_axes = [normal_axis(axis, a.rank) for axis in a_axes]
    b_axes = [normal_axis(axis, b.rank) for axis in b_axes]
    for i, j in zip(a_axes, b_axes, strict=True):
        same_size(a.shape[i], b.shape[j], "the inner sizes of its operands")
    a = build.transpose(a, [*[axis for axis in range(a.rank) if axis not in a_axes], *a_axes])
    b = build.transpose(b, [*b_axes, *[axis for axis in range(b.rank) if axis not in b_axes]])
    rows, columns = a.shape[: a.rank - len(a_axes)], b.shape[len(b_axes) :]
    inner = product(b.shape[: len(b_axes)])
    y = matmul(build, build.reshape(a, (*rows, inner)), build.reshape(b, (inner, product(columns))))
    return build.reshape(y, rows + columns)


def variance(build: Builder, x: Value, axes: Sequence[int]) -> Value:
    """Like the other reductions here, it leaves the axes in with size 1."""
    return build.reduce("mean", build.Square(build.Sub(x, build.reduce("mean", x, axes))), axes)


def log_sum_exp(build: Builder, x: Value, axes: Sequence[int]) -> Value:
    limit = float(np.finfo(FLOAT32).max)
    top = build.Clip(build.reduce("max", x, axes), low=-limit, high=limit)
    return build.Add(build.Log(build.reduce("sum", build.Exp(build.Sub(x, top)), axes)), top)


def vector_norm(build: Builder, x: Value, axes: Sequence[int], order: float) -> Value:
    if order == 2:
        return build.Sqrt(build.reduce("sum", build.Square(x), axes))
    if order == 0:
        return build.reduce("sum", build.cast(build.cast(x, BOOL), x.dtype), axes)
    if kind := {1: "sum", inf: "max", -inf: "min"}.get(order):
        return build.reduce(kind, build.Abs(x), axes)
    return build.Pow(build.reduce("sum", build.Pow(build.Abs(x), order), axes), 1 / order)


def mean(build: Builder, x: Value, axes: Sequence[int]) -> Value:
    """That of integers is an integer."""
    if x.dtype.kind == "f":
        return build.reduce("mean", x, axes)
    count = product(x.shape[axis] for axis in {normal_axis(axis, x.rank) for axis in axes})
    return build.Div(build.reduce("sum", x, axes), build.size(count, x.dtype))


Reduction = Callable[[Builder, Value, Sequence[int]], Value]

REDUCTIONS: dict[str, Reduction] = {
    "Sum": lambda build, x, axes: build.reduce("sum", x, axes),
    "Prod": lambda build, x, axes: build.reduce("prod", x, axes),
    "Max": lambda build, x, axes: build.reduce("max", x, axes),
    "Min": lambda build, x, axes: build.reduce("min", x, axes),
    "Mean": mean,
    "L1": lambda build, x, axes: vector_norm(build, x, axes, 1),
    "L2": lambda build, x, axes: vector_norm(build, x, axes, 2),
    "SumSquare": lambda build, x, axes: build.reduce("sum", build.Square(x), axes),
    "LogSum": lambda build, x, axes: build.Log(build.reduce("sum", x, axes)),
    "LogSumExp": log_sum_exp,
}
"""By ONNX's names for them."""


def cumulative_product(
    build: Builder, x: Value, axis: int, exclusive: bool = False, reverse: bool = False
) -> Value:
    """Each round doubles the number of factors in every element."""
    axis = normal_axis(axis, x.rank)
    size = fixed(x.shape[axis], "the length of a running product")

    def shifted(y: Value, by: int) -> Value:
        pads = replaced(((0, 0),) * y.rank, axis, (0, by) if reverse else (by, 0))
        start = by if reverse else 0
        return build.slice(build.Pad(y, pads=pads, value=1.0), axis, start, start + size)

    x = shifted(x, 1) if exclusive else x
    for done in range((size - 1).bit_length()):
        x = build.Mul(x, shifted(x, 2**done))
    return x


def cumulative_sum(
    build: Builder, x: Value, axis: int, exclusive: bool = False, reverse: bool = False
) -> Value:
    axis = normal_axis(axis, x.rank)
    if reverse:
        return flip(build, cumulative_sum(build, flip(build, x, [axis]), axis, exclusive), [axis])
    if exclusive:
        shifted = build.Pad(x, pads=replaced(((0, 0),) * x.rank, axis, (1, 0)))
        x = build.slice(shifted, axis, 0, x.shape[axis])
    return build.CumSum(x, axis=axis)
