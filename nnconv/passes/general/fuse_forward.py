"""`fuse-forward`: folds a scale and a shift into the weighted layer after them."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from nnconv import Builder, Node, Value, ops, register_rules, rule
from nnconv.ops import winograd_tile, with_rank
from nnconv.sizes import is_static, product
from nnconv.tensor import LARGEST_HALF, SMALLEST_HALF, Tensor

Array: TypeAlias = np.ndarray[Any, Any]

_MAX_SCALE = 256
"""Beyond this or its inverse, the input without its scale may not fit float16."""
_MAX_SHIFT = 3
"""A larger shift cancels a large mean, which would cost digits if it were done after the sum."""
_LEAST_WINOGRAD_WEIGHT = 2**-7
"""Winograd's transform shrinks weights, so they lose digits from here on."""
_MAX_WEIGHTS = 2**21
"""The new bias reads all the weights, and a larger layer dwarfs what is saved."""


def _affine(y: Value) -> tuple[Value, Array, Array] | None:
    """y as x * scale + shift, where the constants have the rank of x."""
    node = y.producer
    if node.op not in (ops.BatchNorm, ops.Add, ops.Sub, ops.Mul, ops.Div) or not y.has_one_use:
        return None
    x, *others = sorted(node.inputs, key=lambda operand: operand.const is not None)
    constants = [other.const for other in others if other.const is not None]
    if len(constants) < len(others) or x.type != y.type or y.dtype != np.float32:
        return None
    if node.op is ops.BatchNorm:
        along = [-1 if axis == node.attrs["axis"] else 1 for axis in range(y.rank)]
        scale, shift = (constant.numpy().reshape(along) for constant in constants)
        return (x, scale, shift) if x is node.inputs[0] else None
    if constants[0].size > _MAX_WEIGHTS:
        return None
    k = constants[0].reshape(*with_rank(constants[0].shape, y.rank)).numpy()  # type: ignore[arg-type]
    ones, zeros, x_first = np.ones_like(k), np.zeros_like(k), x is node.inputs[0]
    if node.op is ops.Add:
        return x, ones, k
    if node.op is ops.Sub:
        return (x, ones, -k) if x_first else (x, -ones, k)
    if node.op is ops.Mul:
        return x, k, zeros
    return (x, 1 / k, zeros) if x_first and k.all() else None


def _per_input(k: Array, y: Value, data: Value, is_dense: bool) -> Array | None:
    """A constant of `y` as one number for each input channel of a layer that reads `data`."""
    if is_dense:
        starts = (axis for axis in range(y.rank) if product(y.shape[axis:]) == data.shape[-1])
        axis, stop = next(starts, y.rank), y.rank
    else:
        axis, stop = 1, 2
    if axis == stop or k.size != product(k.shape[axis:stop]) or not is_static(y.shape[axis:stop]):
        return None
    return np.broadcast_to(k.reshape(k.shape[axis:stop]), y.shape[axis:stop]).ravel()  # type: ignore[arg-type]


def _keeps_digits(kernel: Tensor, scale: Array, tile: int) -> bool:
    """Whether each input's weights, once scaled, are as exact in float16 as they were."""
    least = _LEAST_WINOGRAD_WEIGHT if tile else SMALLEST_HALF
    if np.array_equal(abs(scale), np.ones_like(scale)):
        return True
    outputs, inputs = kernel.shape[:2]
    groups = scale.size // inputs
    sizes = (
        np.abs(kernel.numpy().reshape(groups, outputs // groups, inputs, -1)).max((1, 3)).ravel()
    )
    scaled = sizes * abs(scale)
    shrinks = (scaled < 4 * least) & (scaled < sizes / 2) & (scaled > 0) & (sizes >= SMALLEST_HALF)
    return not shrinks.any() and scaled.max() <= LARGEST_HALF


@rule(ops.Conv, ops.ConvTranspose, ops.Dense, ops.Activated)
def affine_into_next_layer(node: Node, build: Builder) -> Value | None:
    """layer(x * scale + shift, w, b)  ->  layer(x, w * scale, b + w @ shift)"""
    op, attrs = ops.steps_of(node)[0]
    data, weight, bias = node.inputs
    y, steps = data, []
    while op is ops.Dense and y.op is ops.Reshape and y.has_one_use:
        (y,) = y.producer.inputs
    if y.op is ops.GlobalPool and y.producer.attrs["kind"] == "mean" and y.has_one_use:
        steps, (y,) = [y.producer], y.producer.inputs
    if weight.const is None or bias.const is None or not (found := _affine(y)):
        return None
    x, *constants = found
    if steps and constants[0].size != constants[0].shape[1]:
        return None
    pooled = steps[0].output if steps else y
    scale, shift = (_per_input(k, pooled, data, op is ops.Dense) for k in constants)
    if scale is None or shift is None or weight.const.size > _MAX_WEIGHTS or not scale.size:
        return None
    if not (1 / _MAX_SCALE <= abs(scale).max() <= _MAX_SCALE and abs(shift).max() <= _MAX_SHIFT):
        return None
    # Padding is not shifted, nor are the gaps that a transposed convolution leaves.
    pads = attrs.get("pads", ())
    if shift.any() and (op is ops.ConvTranspose or isinstance(pads, str) or any(map(any, pads))):
        return None

    kernel, offsets, group = weight.const, bias.const.numpy(), attrs.get("group", 1)
    outputs, inputs, *window = kernel.shape
    if not _keeps_digits(kernel, scale, winograd_tile(kernel.shape, attrs)):
        return None
    if shift.any():
        cells = kernel.numpy().reshape(group, outputs // group, inputs, -1)
        moved = np.einsum("goik,gi->go", cells, shift.reshape(group, -1), dtype=np.float64)
        offsets = (offsets + moved.ravel()).astype(np.float32)
    if (scale != 1).any():
        rows = scale.reshape(group, inputs, *[1] * len(window))
        kernel = kernel.scaled(rows if group == 1 else rows.repeat(outputs // group, 0))
    for step in steps:
        x = build.like(step, x)
    return build.like(node, build.reshape(x, data.shape), kernel, offsets)


register_rules(
    "fuse-forward",
    "Fold batch norms, scales and biases into the weighted layer after them.",
    affine_into_next_layer,
)
