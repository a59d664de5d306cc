"""Float16 as phones use it. Its numbers are held as float32, which NumPy computes with faster."""

from __future__ import annotations

from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nnconv.tensor import _kernels

Array: TypeAlias = NDArray[Any]

LARGEST_HALF = 65504.0
SMALLEST_HALF = 2.0**-14
"""Below this, float16 has ever fewer digits, and none below 6e-8."""
LARGEST_WHOLE_HALF = 2048
"""Float16 has every whole number up to this."""

_LANES = 8


def rounded(numbers: ArrayLike) -> Array:
    """The nearest float16 to each number."""
    source = np.asarray(numbers, np.float32)
    half, result = np.empty(source.size, np.float16), np.empty(source.size, np.float32)
    _kernels.gather(source.ravel(), half)  # one long run, since the last axis may be short
    _kernels.gather(half, result)
    return result.reshape(source.shape)


def product_in_half(a: Array, b: Array, start: ArrayLike = 0) -> Array:
    """start + a @ b, with every partial sum rounded to float16. Leading axes broadcast."""
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    (rows, terms), columns = a.shape[-2:], b.shape[-1]
    sums = np.broadcast_to(start, (*stack, rows, columns))
    if rows > columns:  # the kernel's vectors run along the rows of the result
        return product_in_half(b.mT, a.mT, sums.mT).mT
    width = -(-columns // _LANES) * _LANES

    def stacked(matrices: Array, *shape: int) -> Array:
        padded = np.zeros((*stack, *shape), np.float32)
        padded[..., : matrices.shape[-1]] = matrices
        return padded.reshape(prod(stack), *shape)

    sums = stacked(sums, rows, width)
    _kernels.add_products_in_half(sums, stacked(a, rows, terms), stacked(b, terms, width))
    return sums.reshape(*stack, rows, width)[..., :columns]
