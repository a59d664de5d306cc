"""Computes the core ops of one ncnn layer with the roundings of ncnn's ARM kernels."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.ncnn.lower.half_layers import NO_HALF_ARITHMETIC, NO_WINOGRAD
from nnconv.formats.ncnn.run.phone import windows
from nnconv.formats.ncnn.run.phone.winograd import winograd
from nnconv.ir import CONSTANT, Graph, Node, Op, Trait, Type, Value
from nnconv.ir.types import DType
from nnconv.ops.builder import Operand
from nnconv.ops.winograd import winograd_tile
from nnconv.tensor import Strided, as_tensor
from nnconv.tensor.half import Array, product_in_half, rounded

Attrs = Mapping[str, Any]

_LEAST_EXPONENT, _LARGEST_EXPONENT = -10.05, 10.7421875  # ncnn's float16 exp goes no further
_LANES = {"InnerProduct": 8, "RNN": 4, "GRU": 4, "LSTM": 4}


class HalfBuilder(ops.Builder):
    """Every op that it emits becomes a constant at once."""

    def __init__(self, kind: str, mask: int) -> None:
        super().__init__(Graph())
        self.kind = kind
        self.adds_in_half = adds_in_half = not mask & NO_HALF_ARITHMETIC
        self.allows_winograd = adds_in_half and not mask & NO_WINOGRAD
        # BinaryOp and Softmax have no other kernel, and a recurrent layer's gates no such one.
        is_recurrent = kind in ("RNN", "GRU", "LSTM")
        self.rounds_steps = kind in ("BinaryOp", "Softmax") or (adds_in_half and not is_recurrent)

    def constant(self, data: Operand, dtype: DType | None = None) -> Value:
        """It belongs to no graph, which would keep it."""
        if isinstance(data, Value):
            return data
        tensor = as_tensor(data, dtype)
        if tensor.dtype == np.float64:
            tensor = Strided(tensor.numpy().astype(np.float32))
        type = Type(tensor.dtype, tensor.shape)
        return Node(CONSTANT, (), {"value": tensor}, [type], (), None).output

    def array(self, value: Value) -> Array:
        return value.producer.attrs["value"].numpy()

    def emit(
        self, op: Op, operands: Sequence[Operand], attrs: Mapping[str, Any]
    ) -> tuple[Value, ...]:
        inputs = [self._beside(operand, operands) for operand in operands]
        attrs = {**op.defaults, **attrs}
        if op.view:
            return (self.constant(op.view(*[value.const for value in inputs], **attrs)),)
        if op in _KERNELS:
            y = _KERNELS[op](self, *map(self.array, inputs), **attrs)
        elif op.fold:
            y = op.fold(*[self._step(self.array(value)) for value in inputs], **attrs)
        elif op.expand:
            results = op.expand(self, *inputs, **attrs)
            return (results,) if isinstance(results, Value) else tuple(results)
        else:
            raise UnsupportedError(f"{op} does not round")
        return (self.constant(self._step(y) if Trait.ELEMENTWISE in op.traits else y),)

    def _step(self, x: Array) -> Array:
        return rounded(x) if self.rounds_steps and x.dtype.kind == "f" else x

    def product(self, a: Array, b: Array, start: Any = 0, lanes: int = 1) -> Array:
        """start + a @ b. The terms go in turn to `lanes` sums, which are added at the end."""
        a, b = rounded(a), rounded(b)
        if not self.adds_in_half:
            return a @ b + start
        sums = [
            product_in_half(
                a[..., lane::lanes],
                b[..., lane::lanes, :],
                rounded(start) if lane == int(lanes == 2) else 0,
            )
            for lane in range(lanes)
        ]
        while sums[1:]:
            sums = [rounded(first + second) for first, second in zip(sums[::2], sums[1::2])]
        return sums[0]


def _dense(build: HalfBuilder, x: Array, weight: Array, bias: Array) -> Array:
    rows = x.reshape(-1, x.shape[-1])
    if build.kind != "InnerProduct" or len(rows) == 1:
        y = build.product(rows, weight.T, bias, _LANES.get(build.kind, 1))
    elif len(rows) % 4 and len(weight) % 4:  # no vector fits, and its plain loop adds in float32
        y = rows @ rounded(weight).T + bias
    else:
        y = build.product(rows, weight.T, bias)
    return y.reshape(*x.shape[:-1], len(weight))


def _convolution(build: HalfBuilder, x: Array, weight: Array, bias: Array, **attrs: Any) -> Array:
    if build.allows_winograd and (tile := winograd_tile(weight.shape, attrs)):
        return winograd(tile, x, weight, rounded(bias), attrs["pads"])
    outputs, inputs, *kernel = weight.shape
    if (inputs, kernel, outputs % 8) == (1, [3, 3], 0) and attrs["group"] == outputs:
        return _depthwise(build, x, weight, bias, attrs)
    is_one_product = len(kernel) == 2 and (max(inputs, outputs) > 16 or kernel == [1, 1])
    has_own_kernel = kernel in ([3, 3], [5, 5], [7, 7]) and outputs % 4 == 0
    lanes = 1 if is_one_product or has_own_kernel or inputs == 1 else 4
    return windows.convolution(partial(build.product, lanes=lanes), x, weight, bias, **attrs)


def _depthwise(build: HalfBuilder, x: Array, weight: Array, bias: Array, attrs: Attrs) -> Array:
    """A 3x3 kernel takes two rows and four columns at a time, and each part has its own order."""
    cells = windows.windows_of(x, (3, 3), attrs["strides"], attrs["dilations"], attrs["pads"])
    channels, height, width = cells.shape[:3]
    y = np.empty((channels, height, width), np.float32)

    def fill(rows: slice, columns: slice, first_row: int, lanes: int) -> None:
        part = np.roll(cells[:, rows, columns], -first_row, 3)
        taps = np.roll(weight, -first_row, 2).reshape(channels, 1, 9)
        terms = part.reshape(channels, prod(part.shape[1:3]), 9).mT
        sums = build.product(taps, terms, bias[:, None, None], lanes)
        y[:, rows, columns] = sums.reshape(part.shape[:3])

    paired = height - height % 2 if attrs["strides"] == (1, 1) else 0
    fill(slice(None), slice(None), 0, 1)
    fill(slice(paired, None), slice(width - width % 4, None), 0, 2)
    fill(slice(0, paired, 2), slice(None), 1, 1)
    return y[None]


def _transposed_convolution(build: HalfBuilder, *operands: Any, **attrs: Any) -> Array:
    return windows.transposed_convolution(build.product, *operands, **attrs)


def _average_pool(
    build: HalfBuilder, x: Array, kernel: ops.Steps, count_pads: bool, **attrs: Any
) -> Array:
    def sums(planes: Array) -> Array:
        ones = np.ones((planes.shape[1], 1, *kernel), np.float32)
        zeros = np.zeros(len(ones), np.float32)
        return windows.convolution(build.product, planes, ones, zeros, **attrs, group=len(ones))

    return sums(x) / (np.prod(kernel) if count_pads else sums(np.ones_like(x[:, :1])))


def _exp(x: Array) -> Array:
    powers = rounded(np.exp(np.minimum(x, _LARGEST_EXPONENT)))
    return np.where(x < _LEAST_EXPONENT, np.float32(0), powers)


def _sigmoid(build: HalfBuilder, x: Array) -> Array:
    return 1 / (rounded(1 + _exp(-rounded(x))) if build.rounds_steps else 1 + np.exp(-x))


def _softmax(build: HalfBuilder, x: Array, axis: int) -> Array:
    """Vectors run along the rows only if those are innermost and the blob is not packed."""
    x = rounded(x)
    powers = np.moveaxis(_exp(rounded(x - x.max(axis, keepdims=True))), axis, -1)
    is_packed = x.shape[1] % 4 == 0
    lanes = 8 if (axis == 1 and is_packed) or (axis == x.ndim - 1 and not is_packed) else 1
    rows = powers.reshape(-1, x.shape[axis])
    sums = HalfBuilder("Softmax", 0).product(rows, np.ones((x.shape[axis], 1), "f4"), 0, lanes)
    return np.moveaxis(powers * rounded(1 / sums).reshape(*powers.shape[:-1], 1), -1, axis)


_KERNELS: dict[Op, Callable[..., Array]] = {
    ops.Dense: _dense,
    ops.MatMul: HalfBuilder.product,
    ops.Conv: _convolution,
    ops.ConvTranspose: _transposed_convolution,
    ops.AveragePool: _average_pool,
    ops.Sigmoid: _sigmoid,
    ops.Softmax: _softmax,
}
