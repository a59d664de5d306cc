"""Transforms, determinants, running products, infinities and bits."""

from __future__ import annotations

from functools import reduce
from itertools import combinations, permutations
from math import inf
from typing import Any

import numpy as np

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.onnx.lift.context import known_array, known_ints
from nnconv.formats.onnx.lift.registry import OnnxNode, onnx_op
from nnconv.ir import BOOL, INT32, Value
from nnconv.ir.types import broadcast
from nnconv.limits import MAX_MADE_ELEMENTS
from nnconv.ops import Builder
from nnconv.ops.define import require
from nnconv.ops.library import algebra, fourier
from nnconv.ops.library.infinities import is_infinite, is_masked_out, mask_in
from nnconv.sizes import fixed, product, static

_MAX_DETERMINANT = 4


@onnx_op("DFT", decomposes=True)
def dft(
    node: OnnxNode,
    build: Builder,
    x: Value,
    given: Value | None = None,
    along: Value | None = None,
    *,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    if node.opset >= 20:
        axis = -2 if along is None else known_ints(along, "axis")[0]
    axis = ops.normal_axis(axis, x.rank)
    require(axis < x.rank - 1, "its last axis is not a signal")
    if given is not None:
        (length,) = known_ints(given, "length")
    else:
        length = fixed(x.shape[axis], "the length of its signal")
        length = 2 * (length - 1) if inverse and onesided else length
    return fourier.dft(build, x, axis, length, bool(inverse), bool(onesided))


@onnx_op("STFT", decomposes=True)
def stft(
    node: OnnxNode,
    build: Builder,
    x: Value,
    step: Value,
    window: Value | None = None,
    length: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    if window is not None:
        weights = known_array(window, "window")
    else:
        sizes = x.shape[1:2] if length is None else known_ints(length, "frame length")
        weights = np.broadcast_to(1.0, static(sizes, "its frame length"))
    x = build.unsqueeze(x, [2]) if x.rank == 2 else x
    return fourier.stft(build, x, weights, known_ints(step, "frame step")[0], bool(onesided))


@onnx_op("Det", decomposes=True)
def determinant(node: OnnxNode, build: Builder, x: Value) -> Value:
    size, columns = static(x.shape[-2:], "the size of its matrices")
    require(size == columns, "its matrices are not square")
    if x.const is not None:
        return build.constant(np.linalg.det(x.const.numpy()), x.dtype)
    if size > _MAX_DETERMINANT:
        raise UnsupportedError(f"its matrices have more than {_MAX_DETERMINANT} rows")
    orders = list(permutations(range(size)))
    signs = [(-1) ** sum(a > b for a, b in combinations(order, 2)) for order in orders]
    cells = build.reshape(x, (product(x.shape[:-2]), size * size))
    factors = build.Gather(cells, np.array(orders) + size * np.arange(size), axis=1)
    terms = build.Mul(
        build.reduce("prod", factors, [2], keep=False), build.constant(signs, x.dtype)
    )
    return build.reshape(build.reduce("sum", terms, [1]), x.shape[:-2])


@onnx_op("CumProd", decomposes=True)
def cumulative_product(
    node: OnnxNode, build: Builder, x: Value, given: Value, *, exclusive: int = 0, reverse: int = 0
) -> Value:
    (axis,) = known_ints(given, "axis")
    return algebra.cumulative_product(build, x, axis, bool(exclusive), bool(reverse))


@onnx_op("IsNaN", decomposes=True)
def is_nan(node: OnnxNode, build: Builder, x: Value) -> Value:
    """PyTorch's attention asks this of its softmax, to find the rows that are all masked."""
    if x.const is not None:
        return build.constant(np.isnan(x.const.numpy()))
    if x.op is not ops.Softmax:
        raise UnsupportedError("ncnn's layers do not keep NaN, so none can be found")
    mask = mask_in(build, x.producer.inputs[0])
    if mask is None:
        return build.full(x.shape, False, BOOL)
    return build.broadcast_to(is_masked_out(build, mask, x.producer.attrs["axis"]), x.shape)


@onnx_op("IsInf", decomposes=True)
def is_inf(
    node: OnnxNode, build: Builder, x: Value, *, detect_negative: int = 1, detect_positive: int = 1
) -> Value:
    signs = [sign for sign, wanted in ((-1, detect_negative), (1, detect_positive)) if wanted]
    if x.const is not None:
        return build.constant(np.isin(x.const.numpy(), [sign * inf for sign in signs]))
    if x.op is not ops.Input:
        raise UnsupportedError("ncnn's layers may overflow to a finite number instead of infinity")
    found = [is_infinite(build, x, sign) for sign in signs]
    return reduce(build.Or, found) if found else build.full(x.shape, False, BOOL)


_BITWISE: dict[str, Any] = {
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
}


def _widened(build: Builder, x: Value) -> Value:
    if x.dtype.itemsize > 2:
        raise UnsupportedError(f"ncnn computes in float32, which cannot hold the bits of {x.dtype}")
    return build.cast(x, INT32)


@onnx_op("BitwiseNot", decomposes=True)
def bitwise_not(node: OnnxNode, build: Builder, x: Value) -> Value:
    if x.const is not None:
        return build.constant(~x.const.numpy())
    return build.cast(build.Sub(-1, _widened(build, x)), x.dtype)


@onnx_op(*_BITWISE, decomposes=True)
def bitwise(node: OnnxNode, build: Builder, a: Value, b: Value) -> Value:
    if a.const and b.const and product(broadcast([a.shape, b.shape])) in range(MAX_MADE_ELEMENTS):
        return build.constant(_BITWISE[node.op_type](a.const.numpy(), b.const.numpy()))
    values = 2 ** np.arange(8 * min(a.dtype.itemsize, 2), dtype=INT32)
    x, y = (
        build.Mod(build.FloorDiv(build.unsqueeze(_widened(build, v), [-1]), values), 2)
        for v in (a, b)
    )
    if node.op_type == "BitwiseXor":
        bits = build.Abs(build.Sub(x, y))
    else:
        bits = build.Min(x, y) if node.op_type == "BitwiseAnd" else build.Max(x, y)
    return build.cast(build.reduce("sum", build.Mul(bits, values), [-1], keep=False), a.dtype)


@onnx_op("BitShift", decomposes=True)
def bit_shift(node: OnnxNode, build: Builder, x: Value, amount: Value, *, direction: str) -> Value:
    is_left, bits = {"LEFT": True, "RIGHT": False}[direction], 8 * x.dtype.itemsize
    shifts = known_array(amount, "shift")
    if x.dtype.kind != "u" or (shifts >= bits).any():
        raise UnsupportedError("it shifts a signed number, or by its whole width")
    factors = np.asarray(np.ones_like(shifts) << shifts)
    if x.const is not None:
        return (build.Mul if is_left else build.FloorDiv)(x, factors)
    wide, factors = _widened(build, x), factors.astype(INT32)
    if is_left:
        return build.cast(
            build.Mul(build.Mod(wide, np.asarray(2**bits // factors)), factors), x.dtype
        )
    return build.cast(build.FloorDiv(wide, factors), x.dtype)
