"""Fourier transforms as products with a matrix. A last axis holds real and imaginary parts."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnconv.errors import UnsupportedError
from nnconv.ir import Value
from nnconv.limits import MAX_MADE_ELEMENTS
from nnconv.ops.builder import Builder
from nnconv.ops.define import require
from nnconv.sizes import minimum, static


def _matrix(length: int, outputs: int, inputs: int, parts: int, inverse: bool) -> NDArray[Any]:
    """(outputs, 2, inputs, parts)"""
    require(length > 0 and parts in (1, 2), "its length or its last axis is invalid")
    if 4 * outputs * inputs > MAX_MADE_ELEMENTS:
        raise UnsupportedError(f"a transform of length {length} is too large for a matrix")
    angles = np.outer(np.arange(outputs), np.arange(inputs)) % length * (2 * np.pi / length)
    cos, sin = np.cos(angles), np.sin(angles if inverse else -angles)
    matrix = np.stack([np.stack([cos, -sin], -1), np.stack([sin, cos], -1)], 1)[..., :parts]
    return matrix / length if inverse else matrix


def dft(build: Builder, x: Value, axis: int, length: int, inverse: bool, onesided: bool) -> Value:
    """`onesided` is a real signal's half spectrum: the result, or the input of an inverse."""
    half = length // 2 + 1
    x = build.slice(x, axis, 0, minimum(x.shape[axis], half if onesided and inverse else length))
    x = build.move_axis(x, axis, -2)
    inputs, parts = static(x.shape[-2:], "the length of its signal")
    matrix = _matrix(length, half if onesided and not inverse else length, inputs, parts, inverse)
    if onesided and inverse:
        has_mirror = np.arange(inputs) * 2 % length != 0
        matrix = matrix[:, :1] * np.where(has_mirror[:, None], 2, 1)
    weight = build.constant(matrix.reshape(-1, inputs * parts), x.dtype)
    rows = build.reshape(x, (*x.shape[:-2], inputs * parts))
    y = build.Dense(rows, weight, build.full(weight.shape[:1], 0, x.dtype))
    return build.move_axis(build.reshape(y, (*x.shape[:-2], *matrix.shape[:2])), -2, axis)


def stft(build: Builder, x: Value, window: NDArray[Any], step: int, onesided: bool) -> Value:
    """(batch, samples, parts) -> (batch, frames, bins, 2)"""
    length, (parts,) = len(window), static(x.shape[2:], "its last axis")
    bins = length // 2 + 1 if onesided else length
    matrix = _matrix(length, bins, length, parts, False) * window[:, None]
    weight = build.constant(matrix.reshape(2 * bins, length, parts).transpose(0, 2, 1), x.dtype)
    bias = build.full([2 * bins], 0, x.dtype)
    signal = build.transpose(x, (0, 2, 1))
    y = build.Conv(signal, weight, bias, strides=(step,), dilations=(1,), pads=((0, 0),))
    return build.reshape(build.transpose(y, (0, 2, 1)), (y.shape[0], y.shape[2], bins, 2))
