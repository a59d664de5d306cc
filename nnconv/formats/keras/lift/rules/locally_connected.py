"""Convolutions whose windows share no weights."""

from __future__ import annotations

from functools import reduce
from itertools import product
from math import prod
from typing import Any

import numpy as np

from nnconv.errors import UnsupportedError
from nnconv.formats.keras.lift.layer import KerasLayer, keras_layer
from nnconv.formats.keras.lift.rules.convolution import PerAxis
from nnconv.formats.keras.model.weight_roles import with_bias
from nnconv.ir import FLOAT32, Value
from nnconv.limits import MAX_MADE_ELEMENTS
from nnconv.ops import Builder, Steps
from nnconv.sizes import static


@keras_layer(
    "LocallyConnected1D",
    "LocallyConnected2D",
    weights=with_bias("kernel"),
    ignores=("use_bias",),
    choices={"padding": ("valid", "same"), "implementation": (1, 2, 3)},
)
def locally_connected(
    layer: KerasLayer,
    build: Builder,
    x: Value,
    *,
    filters: int,
    kernel_size: PerAxis,
    strides: PerAxis = 1,
    padding: str = "valid",
    data_format: str | None = None,
    activation: Any = None,
    implementation: int = 1,
) -> Value:
    is_first = data_format == "channels_first"
    window, steps = layer.per_axis(kernel_size), layer.per_axis(strides)
    sizes = static(x.shape[1:], "the size of its input")
    space = sizes[1:] if is_first else sizes[:-1]
    counts = tuple(
        (size - (1 if padding == "same" else extent)) // step + 1
        for size, extent, step in zip(space, window, steps, strict=True)
    )
    shape = (filters, *counts) if is_first else (*counts, filters)
    if implementation == 1:
        kernel = layer.weight("kernel", prod(counts), None, filters)
        patches = _patches(build, x, window, steps, counts, is_first)
        y = build.reshape(build.MatMul(patches, kernel), (x.shape[0], *counts, filters))
        y = build.move_axis(y, -1, 1) if is_first else y
    else:
        if prod(sizes) * prod(shape) > MAX_MADE_ELEMENTS:
            raise UnsupportedError("its full matrix is too large; use implementation=1")
        starts = [
            np.arange(count)[:, None] * step - (extent // 2 if padding == "same" else 0)
            for count, step, extent in zip(counts, steps, window)
        ]
        bands: list[Any] = [
            (start <= np.arange(size)) & (np.arange(size) < start + extent)
            for start, size, extent in zip(starts, space, window)
        ]
        bands.insert(
            0 if is_first else len(bands), np.ones((filters, prod(sizes) // prod(space)), bool)
        )
        linked = reduce(np.kron, bands)
        matrix = np.zeros(linked.shape, FLOAT32)
        if implementation == 2:
            stored = layer.weight("kernel", *sizes, *shape).numpy()
            matrix[linked] = stored.reshape(linked.shape[::-1]).T[linked]
        else:
            matrix[linked] = layer.weight("kernel", int(linked.sum())).numpy()
        y = build.Dense(build.reshape(x, (x.shape[0], prod(sizes))), matrix, np.zeros(len(matrix)))
        y = build.reshape(y, (x.shape[0], *shape))
    if "bias" in layer.weights:  # Keras reshapes it, even for channels first
        y = build.Add(y, layer.weight("bias", *counts, filters).reshape(*shape))
    return layer.activate(build, y, activation)


def _patches(
    build: Builder, x: Value, window: Steps, steps: Steps, counts: Steps, is_first: bool
) -> Value:
    """(batch, positions, 1, features), with the features in the order of the input's axes."""
    image = build.move_axis(x, 1, -1) if is_first else x
    cells = []
    for offsets in product(*map(range, window)):
        cell = image
        for axis, (offset, step, count) in enumerate(zip(offsets, steps, counts), 1):
            cell = build.slice(cell, axis, offset, offset + (count - 1) * step + 1, step)
        cells.append(build.reshape(cell, (x.shape[0], prod(counts), 1, image.shape[-1])))
    patches = build.concat(cells, 2)
    patches = build.move_axis(patches, 2, 3) if is_first else patches
    return build.reshape(patches, (x.shape[0], prod(counts), 1, -1))
