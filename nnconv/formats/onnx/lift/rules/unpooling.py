"""The indices of MaxPool, and MaxUnpool, which puts values back at them."""

from __future__ import annotations

from math import inf, prod

import numpy as np

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.onnx.lift.context import known_sizes
from nnconv.formats.onnx.lift.registry import OnnxNode, onnx_op
from nnconv.ir import FLOAT32, INT64, Shape, Type, Value
from nnconv.ir.types import same_size
from nnconv.ops import Builder, Pads, Steps
from nnconv.ops.define import op
from nnconv.ops.library import scatter, windows
from nnconv.sizes import at_most, maximum, product

_MAX_CELLS = 64
_LARGEST_EXACT = 2**24


def _flat_places(
    build: Builder,
    cells: Value,
    source: Shape,
    kernel: Steps,
    strides: Steps,
    dilations: Steps,
    pads: Pads,
) -> Value:
    if at_most(_LARGEST_EXACT + 1, product(source)):
        raise UnsupportedError("its indices are too large for float32 to hold")
    planes = build.arange(product(source[:2]))
    places = build.reshape(planes, (*source[:2], *[1] * len(kernel)))
    cells = build.cast(cells, INT64)
    for axis, size in enumerate(source[2:]):
        offsets = build.Div(cells, later := prod(kernel[axis + 1 :]))
        cells = build.Sub(cells, build.Mul(offsets, later))
        starts = build.Mul(build.arange(cells.shape[axis + 2]), strides[axis])
        starts = build.reshape(
            build.Sub(starts, pads[axis][0]), (-1, *[1] * len(kernel[axis + 1 :]))
        )
        along = build.Add(build.Mul(offsets, dilations[axis]), starts)
        places = build.Add(build.Mul(places, build.size(size)), along)
    return places


@op(expand=_flat_places)
def PoolIndices(
    cells: Value, *, source: Shape, kernel: Steps, strides: Steps, dilations: Steps, pads: Pads
) -> Type:
    """From cells, the number of one cell in each window, to its place in the flattened `source`.

    `kernel`, `strides`, `dilations` and `pads` are those of the MaxPool.
    """
    return Type(INT64, cells.shape)


def indices_of_maxima(
    build: Builder, x: Value, y: Value, kernel: Steps, strides: Steps, dilations: Steps, pads: Pads
) -> Value:
    """A window's first maximum has the number of the cells before it, which are all lower."""
    if prod(kernel) > _MAX_CELLS:
        raise UnsupportedError(f"it gives indices, and its window has over {_MAX_CELLS} cells")
    ones, padded = (1,) * len(kernel), x
    if any(map(any, pads)):
        padded = build.Pad(x, pads=((0, 0), (0, 0), *pads), value=-inf)
    cells = build.Mul(build.cast(build.Greater(y, 0), FLOAT32), 0) if kernel == ones else None
    all_lower = None
    for offsets in list(np.ndindex(*kernel))[:-1]:
        cell = padded
        for axis, (offset, extent, step) in enumerate(zip(offsets, kernel, dilations), 2):
            margin = (extent - 1 - offset) * step
            cell = build.slice(cell, axis, offset * step, cell.shape[axis] - margin)
        cell = windows.pool(build, cell, "max", ones, strides, "valid")
        is_lower = build.cast(build.Less(cell, y), FLOAT32)
        all_lower = is_lower if all_lower is None else build.Mul(all_lower, is_lower)
        cells = all_lower if cells is None else build.Add(cells, all_lower)
    window = {"kernel": kernel, "strides": strides, "dilations": dilations, "pads": pads}
    return build.PoolIndices(cells, source=x.shape, **window)


def _into_windows(build: Builder, x: Value, indices: Value) -> Value:
    """Each element grows into its window, and is 0 in all cells but the chosen one."""
    (cells,), pool = indices.producer.inputs, indices.producer.attrs
    kernel, strides, source = pool["kernel"], pool["strides"], pool["source"]
    if set(pool["dilations"]) != {1} or any(k > step for k, step in zip(kernel, strides)):
        raise UnsupportedError("the windows that its indices come from overlap")
    for size, given in zip(x.shape, cells.shape, strict=True):
        same_size(size, given, "the shapes of its input and its indices")
    gaps = [(0, step - k) for k, step in zip(kernel, strides)]
    numbers = np.pad(np.arange(prod(kernel)).reshape(kernel), gaps, constant_values=-1)
    new_axes = range(3, 2 * x.rank - 1, 2)
    numbers = numbers.reshape([n for step in strides for n in (1, step)]).astype(FLOAT32)
    is_chosen = build.Equal(build.unsqueeze(cells, new_axes), numbers)
    y = build.Mul(build.cast(is_chosen, x.dtype), build.unsqueeze(x, new_axes))
    y = build.reshape(y, (*x.shape[:2], *[n * step for n, step in zip(x.shape[2:], strides)]))
    for axis, ((before, _), step) in enumerate(zip(pool["pads"], strides), 2):
        if not at_most(before + source[axis], y.shape[axis]):  # the last cells are in no window
            y = build.Pad(y, pads=ops.replaced(((0, 0),) * y.rank, axis, (0, step - 1)))
        y = build.slice(y, axis, before, before + source[axis])
    return y


@onnx_op("MaxUnpool", decomposes=True)
def max_unpool(
    node: OnnxNode,
    build: Builder,
    x: Value,
    indices: Value,
    sizes: Value | None = None,
    *,
    kernel_shape: Steps,
    pads: Steps = (),
    strides: Steps = (),
) -> Value:
    rank = len(kernel_shape)
    space = [
        (size - 1) * stride + kernel - sum(pads[axis::rank])
        for axis, (size, kernel, stride) in enumerate(
            zip(x.shape[2:], kernel_shape, strides or [1] * rank, strict=True)
        )
    ]
    shape = (*x.shape[:2], *space) if sizes is None else tuple(known_sizes(sizes, "shape"))
    count = product(shape)
    if indices.op is not PoolIndices:
        zeros = build.full([count], 0, x.dtype)
        y = scatter.scatter_nd(build, zeros, build.unsqueeze(indices, [-1]), x, None)
    elif (y := _into_windows(build, x, indices)).shape != shape:
        # The indices count through the flattened result, whatever shape they were made for.
        y = build.reshape(y, [-1])
        if sizes is not None or at_most(y.shape[0] + 1, count):
            y = build.Pad(y, pads=((0, maximum(count - y.shape[0], 0)),))
        y = build.slice(y, 0, 0, count)
    return build.reshape(y, shape)
