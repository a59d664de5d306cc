"""Small stand-ins for tensors.

A miniature has a tensor's rank, and on each axis either all of it or a few samples, which repeat.
Before those comes an axis of two twins: the exact numbers, and the numbers after rounding.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from math import prod
from operator import le

import numpy as np

from nnconv.ir import Value
from nnconv.sizes import is_static, typical
from nnconv.tensor import Tensor
from nnconv.tensor.half import Array

Sizes = tuple[int, ...]

SAMPLES = 9
"""Of the places in an image or a sequence."""
MAX_ELEMENTS = 2**17
_NOISE_PERIOD = 8191


def sizes_of(value: Value) -> Sizes:
    shape = value.type.shape
    if shape is None:
        return (SAMPLES,)
    return shape if is_static(shape) and 0 not in shape else tuple(map(typical, shape))


@cache
def _noise() -> Array:
    """Squares modulo a prime look random, and spare the import of NumPy's generators."""
    steps = np.arange(_NOISE_PERIOD) + 1
    uniform = (steps**3 * 40503 + steps**2 * 7919) % 65521 / 65521
    return np.resize(((uniform - 0.5) * 12**0.5).astype(np.float32), 4 * _NOISE_PERIOD)


def noise(shape: Sequence[int], seed: int) -> Array:
    """Numbers with a mean of 0 and a variance of 1."""
    start, count = seed * 2741 % _NOISE_PERIOD, prod(shape)
    if start + count > len(_noise()):
        return np.resize(_noise()[start : start + _NOISE_PERIOD], shape)
    return _noise()[start : start + count].reshape(shape)


def twins(exact: Array) -> Array:
    return np.array((exact, exact), np.float32)


def fitted(x: Array, sizes: Sequence[int]) -> Array:
    """With these sizes on its last axes, by cutting or repeating."""
    for axis, size in enumerate(sizes, x.ndim - len(sizes)):
        if x.shape[axis] > size:
            x = x[(*[slice(None)] * axis, slice(size))]
        elif x.shape[axis] < size:
            x = x.take(np.arange(size), axis, mode="wrap")
    return x


def within(x: Array, sizes: Sizes) -> Array:
    """A miniature of a tensor of these sizes, and no larger than any may be."""
    held = x.shape[1:]
    if len(held) != len(sizes):
        return fitted(x.reshape(2, -1), [prod(held := bounded(sizes))]).reshape(2, *held)
    if x.size <= 2 * MAX_ELEMENTS and all(map(le, held, sizes)):
        return x
    return fitted(x, bounded(list(map(min, held, sizes))))


def shrunk(sizes: Sequence[int], count: int) -> Sizes:
    """Sizes with a product of at most `count`, from halving the largest."""
    sizes = [min(size, count) for size in sizes]
    while prod(sizes) > count:
        largest = sizes.index(max(sizes))
        sizes[largest] = sizes[largest] // 2 if sizes[largest] > 6 else sizes[largest] - 1
    return tuple(sizes)


def bounded(sizes: Sequence[int]) -> Sizes:
    """The last axis, which is likeliest to have weights of its own, is the last to be cut."""
    if prod(sizes) <= MAX_ELEMENTS:
        return tuple(sizes)
    last = min(sizes[-1], MAX_ELEMENTS)
    return (*shrunk(sizes[:-1], MAX_ELEMENTS // last), last)


def corner(tensor: Tensor, sizes: Sequence[int]) -> Array:
    return tensor.corner(*sizes).numpy().astype(np.float32, copy=False)


def aligned(operands: Sequence[Array], wholes: Sequence[Sizes]) -> list[Array]:
    """Operands that broadcast. One that is cut short is repeated, unless that makes too much."""
    rank = max(x.ndim for x in operands)
    operands = [x.reshape(len(x), *[1] * (rank - x.ndim), *x.shape[1:]) for x in operands]
    wholes = [(1,) * (rank - 1 - len(whole)) + whole for whole in wholes]
    lengths = [
        [x.shape[axis + 1] for x, whole in zip(operands, wholes) if whole[axis] > 1] or [1]
        for axis in range(rank - 1)
    ]
    sizes = [max(each) for each in lengths]
    for axis in range(len(sizes)):
        if prod(sizes) > MAX_ELEMENTS // 8 and axis < len(sizes) - 1:
            sizes[axis] = min(lengths[axis])
    common = bounded(sizes)
    return [
        fitted(x, [1 if size == 1 else length for length, size in zip(common, whole)])
        for x, whole in zip(operands, wholes)
    ]


def reshaped(x: Array, old: Sizes, new: Sizes) -> Array:
    """Axes that are whole keep their places, so that each channel meets its own weights."""
    if x.shape[1:] == old and prod(old) == prod(new):
        return x.reshape(2, *new)
    held, kept, sizes = list(x.shape[1:]), [], []
    for sources, targets in _groups(old, new):
        channels = next((i for i in sources if old[i] == held[i] > SAMPLES), sources.stop)
        whole = [*held[:channels], *old[channels : sources.stop], *held[sources.stop :]]
        held = whole if prod(whole) <= MAX_ELEMENTS else held
        left, part = prod(held[sources.start : sources.stop]), []
        kept.append(left)
        for axis in reversed(targets):
            part.append(min(new[axis], left))
            left //= part[-1]
        sizes.append(part[::-1])
    flat = fitted(fitted(x, held).reshape(2, *kept), list(map(prod, sizes)))
    return flat.reshape(2, *[size for part in sizes for size in part])


def _groups(old: Sizes, new: Sizes) -> list[tuple[range, range]]:
    """The shortest runs of axes that hold the same elements in both shapes."""
    ends = {prod(new[:stop]): stop for stop in range(len(new))}
    cuts = {prod(old[:stop]): stop for stop in range(len(old))}
    pairs = [(0, 0), *[(cuts[n], ends[n]) for n in cuts if n > 1 and n in ends]]
    stops = [*pairs[1:], (len(old), len(new))]
    return [(range(a, c), range(b, d)) for (a, b), (c, d) in zip(pairs, stops)]


def mean_square(x: Array) -> float:
    """Of the numbers that are finite."""
    flat = x.ravel()
    total = float(flat @ flat)
    if not total < np.inf:
        flat = flat[np.isfinite(flat)].astype(np.float64)
        total = float(flat @ flat)
    return total / x.size


def peak(x: Array) -> float:
    """The largest finite magnitude."""
    sizes = np.abs(x)
    largest = float(sizes.max(initial=0))
    return largest if largest < np.inf else float(sizes.max(initial=0, where=sizes < np.inf))
