"""Sums of products in miniature, where most of float16's error arises."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from math import hypot, prod, sqrt
from typing import Any

import numpy as np

from nnconv.ops import Pads
from nnconv.ops.winograd import winograd_tile
from nnconv.precision.miniature import SAMPLES, Sizes, corner, fitted, mean_square, peak, shrunk
from nnconv.precision.rounding import LEAST_ERROR, RELATIVE_ERROR, Rounding
from nnconv.tensor import Tensor
from nnconv.tensor.half import LARGEST_HALF, Array

_MAX_WEIGHTS = 2**22
_SAMPLED_ROWS = 128
_MAX_TERMS = 2**15
_MAX_RESULTS = 2**12
_PROBES = 3
_MEAN = np.full((_PROBES, 1), 1 / _PROBES, np.float32)
_TINY = np.float32(1e-30)
_FEW_RESULTS = 16
_SHORT_SUM = 2**8
_LOST_TERM = 2**-11.5
"""A term below this share of a sum leaves it as it is."""
_MAX_STALLED = 2**8
# By the side of a tile: how the transforms magnify the rounding of the operands, of the partial
# sums and of tiny weights, and the largest numbers. Measured on convolutions of photos.
_WINOGRAD = {2: (0, 0, 0, 4), 4: (7, 0.7, 680, 10), 6: (25, 3, 10800, 25)}


def sums(
    rows: Array, x: Array, bias: Array, rounding: Rounding, terms: int, tile: int = 0
) -> Array:
    """(groups, outputs, n) @ (2, groups, n, places) + (groups, outputs, 1)

    ncnn adds up `terms` products in a row, and each addition rounds the sum so far.
    """
    count, places = x.shape[2:]
    exact_x, firsts = x[0], np.arange(_PROBES) % places
    lengths = np.sqrt(np.ones((1, count), np.float32) @ np.square(exact_x))
    # Sums that stop early, for a few places. Those of the others go with their inputs' lengths.
    probes = exact_x[..., firsts] * _first_parts(count) / (lengths[..., firsts] + _TINY)
    results = rows @ np.concatenate((exact_x, x[1] - exact_x, probes), -1)
    y = np.empty((2, *bias.shape[:2], places), np.float32)
    exact, errors = np.add(results[..., :places], bias, y[0]), results[..., places:-_PROBES]
    if exact.size < _FEW_RESULTS:  # errors that cancel by chance would pass for none
        errors = np.copysign(np.sqrt(np.square(rows) @ np.square(x[1] - exact_x)), errors)
    np.add(exact, errors, y[1])
    if not rounding.stores_half:
        return y

    so_far = results[..., -_PROBES:]
    drift, squares = so_far @ _MEAN, np.square(so_far) @ _MEAN
    weights = np.sqrt(np.vecdot(rows, rows))[..., None]
    rounding.has_huge_weights |= not weights.max() < LARGEST_HALF and peak(rows) > LARGEST_HALF
    y = rounding.disturb(y, (np.sqrt(2 * squares) * RELATIVE_ERROR + LEAST_ERROR) * lengths)
    if not rounding.adds_half:
        return y

    midway = np.abs(bias * bias + (2 * bias * drift + squares * lengths) * lengths)
    partial = 0.75 * midway + (bias * bias + exact * exact) / 8
    if tile:
        of_operands, of_sums, of_tiny, of_largest = _WINOGRAD[tile]
        mean = np.full((places, 1), 1 / places, np.float32)
        varying = np.sqrt(np.square(exact - exact @ mean) @ mean)
        varying *= hypot(of_operands, of_sums * sqrt(terms)) * RELATIVE_ERROR
        uneven = sqrt(count * mean_square(exact_x - 0.9 * (exact_x @ mean)))
        y = rounding.disturb(y, np.hypot(varying, uneven * of_tiny * LEAST_ERROR), True)
        rounding.note_partial_sum(peak(exact_x) * of_largest)
        terms //= 9  # its sums run over the channels alone
    lost: Array | float = 0.0
    if terms > _SHORT_SUM:
        least = np.sqrt(partial[..., -1:]) * (terms / count * _LOST_TERM)
        if (is_at_risk := least * count > weights * lengths[..., -1:] / 4).any():
            lost = _lost_terms(rows, exact_x, least, is_at_risk)
            lost = lost * np.fmin(lengths / lengths[..., -1:], 1)
    return with_sum_errors(y, partial, terms, rounding, lost)


def _lost_terms(rows: Array, x: Array, least: Array, is_at_risk: Array) -> Array:
    """The sum of the terms that are too small to move the sum so far, at the last place."""
    lost = np.zeros_like(least)
    for group, row in np.argwhere(is_at_risk[..., 0])[:_MAX_STALLED]:
        terms = rows[group, row] * x[group, :, -1]
        lost[group, row] = abs(terms.sum(where=np.abs(terms) < least[group, row]))
    return lost


def with_sum_errors(
    y: Array, partial: Array, terms: int, rounding: Rounding, lost: Array | float | None = None
) -> Array:
    """`partial` is the mean square of the sums on the way to `y`.

    Unless what is `lost` is known, the terms are taken to be alike, which stalls a long sum.
    """
    so_far = np.sqrt(partial)
    rounding.note_partial_sum(np.fmax.reduce(so_far, None))
    if lost is None:
        lost = np.abs(y[0]) * min(terms * _LOST_TERM / 2, 1) ** 3
    sizes = so_far * (RELATIVE_ERROR * sqrt(terms)) + (LEAST_ERROR * sqrt(terms) + lost)
    return rounding.disturb(y, sizes, by_arithmetic=True)


@lru_cache(maxsize=64)
def _first_parts(count: int) -> Array:
    """Masks that stop a sum after a quarter, a half and three quarters of its terms."""
    stops = np.arange(1, _PROBES + 1) * count / (_PROBES + 1)
    # Column by column, since NumPy is slow along a short last axis.
    return (np.arange(count)[:, None] < stops).astype(np.float32, order="F")


def _sampled(weight: Tensor, bias: Array, group: int) -> tuple[Array, Array]:
    """(groups, outputs, inputs, *kernel) and the bias. A huge layer is known by a part."""
    outputs, inputs, *kernel = weight.shape
    cells, read = prod(kernel), inputs
    if weight.size > _MAX_WEIGHTS:
        outputs, group = min(outputs // group, _SAMPLED_ROWS), 1
        read = max(min(inputs, _MAX_WEIGHTS // 8 // (outputs * cells)), 1)
    rows = corner(weight, (outputs, read))
    rows = rows if read == inputs else rows * sqrt(inputs / read)
    return rows.reshape(group, -1, *rows.shape[1:]), fitted(bias, [outputs]).reshape(group, -1, 1)


def dense(x: Array, weight: Tensor, bias: Array, rounding: Rounding, lanes: int = 1) -> Array:
    """With `lanes`, ncnn keeps that many sums side by side."""
    rows, bias = _sampled(weight, bias, 1)
    places = shrunk(x.shape[1:-1], SAMPLES)
    columns = fitted(x, (*places, rows.shape[2])).reshape(2, 1, -1, rows.shape[2]).mT
    y = sums(rows, columns, bias, rounding, -(-weight.shape[1] // lanes))
    return y.mT.reshape(2, *places, -1)


def convolution(
    x: Array,
    weight: Tensor,
    bias: Array,
    attrs: Mapping[str, Any],
    rounding: Rounding,
    space: Sizes,
) -> Array:
    rows, bias = _sampled(weight, bias, attrs["group"])
    group, _, inputs = rows.shape[:3]
    count = max(_MAX_RESULTS // bias.size, SAMPLES)
    columns, places = unfolded(x, group * inputs, rows.shape[3:], attrs, space, count)
    terms, tile = prod(weight.shape[1:]), winograd_tile(weight.shape, attrs)
    columns = columns.reshape(2, group, -1, prod(places))
    y = sums(rows.reshape(*bias.shape[:2], -1), columns, bias, rounding, terms, tile)
    return y.reshape(2, 1, -1, *places)


def unfolded(
    x: Array, channels: int, kernel: Sizes, attrs: Mapping[str, Any], space: Sizes, count: int
) -> tuple[Array, Sizes]:
    """(2, channels, cells of a window, places), and the sizes of those `count` places at most."""
    pads = ((1, 1),) * len(kernel) if isinstance(attrs["pads"], str) else attrs["pads"]
    cells, places = _cells(x.shape[3:], kernel, attrs["strides"], pads, space, count)
    image = fitted(x[:, 0].reshape(2, x.shape[2], -1).mT, [channels]).mT
    if any(map(any, pads)):
        image = np.concatenate((image, np.zeros((2, channels, 1), np.float32)), 2)
    return image.take(cells, 2), places


@lru_cache(maxsize=64)
def _cells(
    held: Sizes, kernel: Sizes, strides: Sizes, pads: Pads, space: Sizes, count: int
) -> tuple[Array, Sizes]:
    """For each cell of a window and each place, the sample that it reads, or one more for padding.

    Without padding the samples repeat. Strides stop where they would leave too few of them.
    """
    least = shrunk(space, SAMPLES)
    steps = [
        stride if size >= stride * few else 1 for size, stride, few in zip(held, strides, least)
    ]
    places = shrunk([min(size // step, n) for size, step, n in zip(held, steps, space)], count)
    column = (-1, 1, 1)
    cells = np.indices(places).reshape(len(held), 1, -1) * np.reshape(steps, column)
    cells = cells + np.indices(kernel).reshape(len(held), -1, 1)
    is_padding = np.zeros(cells.shape[1:], bool)
    for axis, pair in enumerate(pads):
        if any(pair):
            cells[axis] -= kernel[axis] // 2
            is_padding |= (cells[axis] < 0) | (cells[axis] >= held[axis])
    samples = np.ravel_multi_index(tuple(cells), held, "wrap")
    return np.where(is_padding, prod(held), samples), places


def matrix_product(a: Array, b: Array, terms: int, rounding: Rounding) -> Array:
    """Of two computed stacks that broadcast. The samples stand for `terms` terms."""
    count = min(max(a.shape[-1], b.shape[-2]), _MAX_TERMS)
    a = fitted(a, [min(a.shape[-2], SAMPLES if b.shape[-1] > SAMPLES**2 else 2**9), count])
    b = fitted(b, [count, min(b.shape[-1], 2**12)])
    y = a @ b * (terms / count)
    if not rounding.adds_half:
        return y
    partial = np.square(a[0]) @ np.square(b[0]) * (terms / count / 6) + np.square(y[0]) / 3
    return with_sum_errors(y, partial, terms, rounding)
