"""Winograd's 3x3 convolution in float16, which saves products and has several times the error."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from math import sqrt
from typing import NamedTuple, TypeAlias

import numpy as np

from nnconv.formats.ncnn.run.phone.windows import Pads, windows_of
from nnconv.tensor.half import Array, product_in_half, rounded

Order: TypeAlias = "int | tuple[Order, ...]"
"""How a sum is bracketed, by the indices of its terms."""


class _Method(NamedTuple):
    points: tuple[float, ...]
    """Where the polynomials are evaluated, besides infinity."""
    input_orders: Sequence[Order]
    output_orders: Sequence[Order]


_METHODS = {
    2: _Method((0, 1, -1), [(0, 2), (1, 2), (1, 2), (1, 3)], [(0, 1, 2), (1, 2, 3)]),
    4: _Method(
        (0, sqrt(0.5), -sqrt(0.5), sqrt(2), -sqrt(2)),
        [(0, 4, 2), *[((4, 2), (1, 3))] * 4, (1, 5, 3)],
        [(0, (1, 2), (3, 4)), *[((1, 2), (3, 4))] * 2, (5, (1, 2), (3, 4))],
    ),
    6: _Method(
        (0, 1, -1, 2, -2, 0.5, -0.5),
        [
            (0, 6, (4, 2)),
            *[((2, 6, 4), (1, 5, 3))] * 2,
            *[((6, 2, 4), (1, 3, 5))] * 2,
            *[((2, 4, 6), (1, 3, 5))] * 2,
            (7, 1, (3, 5)),
        ],
        [
            (0, (1, 2), ((3, 4), (5, 6))),
            *[((1, 2), (3, 4), (5, 6))] * 4,
            (7, (1, 2), ((5, 6), (3, 4))),
        ],
    ),
}
"""By the side of a tile of the result."""


@cache
def _transforms(tile: int) -> tuple[Array, Array, Array]:
    """The matrices for the kernel, the input and the output."""
    points = np.array(_METHODS[tile].points, float)
    others = [np.delete(points, index) for index in range(len(points))]
    scales = np.where(np.abs(points) == 0.5, 32, 1)  # which keep the kernel's numbers small
    divisors = scales * [np.prod(point - rest) for point, rest in zip(points, others)]
    return (
        np.vstack([np.vander(points, 3, True) / divisors[:, None], np.eye(3)[-1]]),
        np.vstack([*[[*np.poly(rest)[::-1], 0] for rest in others], np.poly(points)[::-1]]),
        np.vstack([np.vander(points, tile, True) * scales[:, None], np.eye(tile)[-1]]).T,
    )


def _sum(order: Order, factors: Array, terms: Array) -> tuple[float, Array]:
    """factors @ terms, as the first factor and what it multiplies."""
    if isinstance(order, int):
        return factors[order], terms[order]
    (first, total), *others = (_sum(part, factors, terms) for part in order)
    for factor, term in others:
        total = rounded(total + rounded(factor / first) * term)
    return first, total


def _transformed(matrix: Array, orders: Sequence[Order], x: Array) -> Array:
    """matrix @ x @ matrix.T, on the first two axes of x."""
    for _ in range(2):
        sums = (_sum(order, row, x.swapaxes(0, 1)) for order, row in zip(orders, matrix))
        x = rounded(np.stack([rounded(factor) * total for factor, total in sums]))
    return x


def winograd(tile: int, x: Array, weight: Array, bias: Array, pads: Pads) -> Array:
    method, (of_kernel, of_input, of_output) = _METHODS[tile], _transforms(tile)
    height, width = (size + sum(pair) - 2 for size, pair in zip(x.shape[2:], pads))
    whole = tuple((start, end + -n % tile) for (start, end), n in zip(pads, (height, width)))
    tiles = windows_of(x, (tile + 2,) * 2, (tile,) * 2, (1, 1), whole).transpose(3, 4, 0, 1, 2)
    data = _transformed(of_input, method.input_orders, np.ascontiguousarray(tiles))
    kernel = np.kron(of_kernel, of_kernel).astype(np.float32) @ weight.reshape(-1, 9).T
    kernel = rounded(kernel).reshape(*data.shape[:2], *weight.shape[:2])
    sums = product_in_half(kernel, data.reshape(*data.shape[:3], -1))
    y = _transformed(of_output, method.output_orders, sums.swapaxes(0, 1))
    y = y.reshape(tile, tile, -1, *data.shape[3:]).transpose(2, 3, 1, 4, 0)
    y = y.reshape(len(bias), data.shape[3] * tile, -1)[:, :height, :width]
    return (y + bias[:, None, None])[None]
