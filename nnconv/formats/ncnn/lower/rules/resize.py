"""Resizing, with Interp where that samples exactly as the source does."""

from __future__ import annotations

import numpy as np

from nnconv import ops
from nnconv.formats.ncnn.file.vocabulary import Param
from nnconv.formats.ncnn.lower.net import Net, expands_if, lowers
from nnconv.ir import Node, Shape, Size, Value
from nnconv.limits import MAX_MADE_ELEMENTS
from nnconv.ops import Sampling
from nnconv.sizes import is_fixed, is_static

_NEAREST, _BILINEAR, _BICUBIC = 1, 2, 3
_COORDINATES = ("half_pixel", "pytorch_half_pixel", "align_corners")
_LARGEST_FREE_SIZE = 2**14


def _nearest_matches(sampling: Sampling, old: Size, new: Size, scale: float | None) -> bool:
    """Interp takes floor(index * step) in float32, which misplaces a cell at some sizes."""
    if is_fixed(old) and is_fixed(new):
        step = np.float32(old) / np.float32(new)
    elif (factor := ops.whole_factor(old, new)) and sampling.repeats(factor):
        old, new = _LARGEST_FREE_SIZE, _LARGEST_FREE_SIZE * factor
        step = np.float32(1) / np.float32(factor)
    else:
        return (sampling.coordinates, sampling.rounding, scale) == ("asymmetric", "floor", None)
    if new > MAX_MADE_ELEMENTS:
        return False
    taken = np.minimum((np.arange(new, dtype=np.float32) * step).astype(np.int64), old - 1)
    return np.array_equal(taken, sampling.nearest(old, new, scale))


def _interp_type(node: Node) -> int | None:
    x, sampling = node.inputs[0], node.attrs["sampling"]
    if x.rank > 4:
        return None
    axes = list(zip(x.shape[2:], node.attrs["sizes"], node.attrs["scales"] or (None, None)))
    if sampling.mode == "nearest":
        return _NEAREST if all(_nearest_matches(sampling, *axis) for axis in axes) else None
    for old, new, scale in axes:
        ratio = new / old if is_fixed(old) and is_fixed(new) else ops.whole_factor(old, new)
        if scale not in (None, ratio):
            return None
        # Interp reads two or four cells whatever the size, and divides by one less than the new.
        if new == 1 or (is_fixed(old) and old < (2 if sampling.mode == "linear" else 4)):
            return None
    if sampling.antialias or sampling.table_steps or sampling.coordinates not in _COORDINATES:
        return None
    if sampling.mode == "cubic" and sampling.cubic_a == -0.75 and not sampling.exclude_outside:
        return _BICUBIC
    return _BILINEAR if sampling.mode == "linear" else None


@expands_if(ops.Resize)
def is_unlike_interp(node: Node) -> bool:
    return _interp_type(node) is None


@lowers(ops.Resize)
def interp(
    net: Net, node: Node, x: Value, sizes: Shape, sampling: Sampling, scales: object
) -> Value:
    space, sizes = (1, *x.shape[2:])[-2:], (1, *sizes)[-2:]
    # In an image of one row, Interp would weigh in a row that does not exist.
    first = 1 if x.rank == 3 and sampling.mode != "nearest" else 0
    inputs = [net.blob(x, (x.shape[1], *space[first:]))]
    params: dict[int, Param] = {0: _interp_type(node) or 0}
    if sampling.coordinates == "align_corners" and sampling.mode != "nearest":
        params[6] = 1
    height, width = map(ops.whole_factor, space, sizes)
    if is_static(sizes):
        params |= {3: sizes[0], 4: sizes[1]}
    elif height and width:
        params |= {1: float(height), 2: float(width)}
    else:
        expressions = net.expressions(inputs[0])
        inputs, params[9] = expressions.blobs, expressions.write(reversed(sizes))
    return net.layer("Interp", inputs, (x.shape[1], *sizes[first:]), params)
