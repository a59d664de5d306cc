"""Convolutions as the matrix products that ncnn makes of them, whose order decides the rounding."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nnconv.ops import Steps, extents
from nnconv.tensor.half import Array

Product = Callable[[Array, Array, Any], Array]
"""(a, b, start) -> start + a @ b"""
Pads = tuple[tuple[int, int], ...]

_MAX_UNFOLDED = 2**24


def windows_of(x: Array, kernel: Steps, strides: Steps, dilations: Steps, pads: Pads) -> Array:
    """(1, channels, *space) -> a view as (channels, *places, *kernel)"""
    padded = np.pad(x[0], ((0, 0), *pads))
    view = sliding_window_view(padded, extents(kernel, dilations), tuple(range(1, padded.ndim)))
    return view[(slice(None), *[slice(None, None, step) for step in strides + dilations])]


def convolution(
    product: Product, x: Array, weight: Array, bias: Array, group: int, **window: Any
) -> Array:
    """The terms of a sum go by packs of channels, then by cells of the kernel."""
    outputs, inputs, *kernel = weight.shape
    pack, taps = next(n for n in (8, 4, 1) if inputs % n == 0), weight[0, 0].size
    rows = weight.reshape(group, outputs // group, -1, pack, taps).swapaxes(3, 4)
    rows = rows.reshape(group, outputs // group, -1)
    cells, parts = windows_of(x, tuple(kernel), **window), []
    for band in np.array_split(cells, min(1 + cells.size // _MAX_UNFOLDED, cells.shape[1]), 1):
        columns = band.reshape(group, inputs // pack, pack, -1, taps).transpose(0, 1, 4, 2, 3)
        y = product(rows, columns.reshape(group, inputs * taps, -1), bias.reshape(group, -1, 1))
        parts.append(y.reshape(outputs, *band.shape[1 : 1 + len(kernel)]))
    return np.concatenate(parts, 1)[None]


def transposed_convolution(
    product: Product,
    x: Array,
    weight: Array,
    bias: Array,
    strides: Steps,
    dilations: Steps,
    pads: Pads,
    group: int,
) -> Array:
    """Each cell of the kernel adds its share to a grid of the result."""
    (outputs, inputs, *kernel), space = weight.shape, x.shape[2:]
    spans = [(size - 1) * stride + 1 for size, stride in zip(space, strides)]
    sizes = [span + extent - 1 for span, extent in zip(spans, extents(kernel, dilations))]
    y = np.empty((outputs, *[n + max(-pair[1], 0) for n, pair in zip(sizes, pads)]), np.float32)
    y.T[...] = bias
    for tap in np.ndindex(*kernel):
        starts = np.multiply(tap, dilations)
        grid = y[(slice(None), *map(slice, starts, starts + spans, strides))]
        rows = weight[(..., *tap)].reshape(group, -1, inputs)
        grid += product(rows, x.reshape(group, inputs, -1), 0).reshape(grid.shape)
    return y[(None, ..., *[slice(start, n - end) for n, (start, end) in zip(sizes, pads)])]
