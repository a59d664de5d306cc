"""Matrices that are rounded to integers and packed, a band of rows at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnconv.errors import UnsupportedError
from nnconv.tensor import _kernels
from nnconv.tensor.lazy import FLOAT32, Deferred, Strided, Tensor

_BAND_ELEMENTS = 2**19
_INT8, _UINT8 = np.dtype(np.int8), np.dtype(np.uint8)


class RowWise(Tensor):
    """Each row is a function of the same row of some matrices, so few are in memory at once."""

    __slots__ = ("_function", "_sources", "steps")

    def __init__(
        self,
        function: Callable[..., NDArray[Any]],
        sources: Sequence[Tensor],
        row_shape: tuple[int, ...],
        dtype: np.dtype[Any] = FLOAT32,
    ) -> None:
        self.shape, self.dtype = (sources[0].shape[0], *row_shape), dtype
        self.steps = 1 + sum(source.steps for source in sources)
        self._function, self._sources = function, sources

    def numpy(self) -> NDArray[Any]:
        whole, start = np.empty(self.shape, self.dtype), 0
        for piece in self.pieces():
            whole[start : start + piece.shape[0]] = piece.array
            start += piece.shape[0]
        whole.setflags(write=False)
        return whole

    def pieces(self) -> Iterator[Strided]:
        for arrays in zip(*[bands(source, self._band_rows()) for source in self._sources]):
            yield Strided(self._function(*arrays).reshape(len(arrays[0]), *self.shape[1:]))

    def slice(self, axis: int, indices: range) -> Tensor:
        if axis:
            return super().slice(axis, indices)
        sources = [source.slice(0, indices) for source in self._sources]
        return RowWise(self._function, sources, self.shape[1:], self.dtype)

    def _band_rows(self) -> int:
        """The same all along a chain, so that each band is computed once."""
        inner = [source._band_rows() for source in self._sources if isinstance(source, RowWise)]
        return min(inner, default=max(_BAND_ELEMENTS // self._sources[0].shape[1], 1))


def bands(matrix: Tensor, rows: int) -> Iterator[NDArray[Any]]:
    if isinstance(matrix, RowWise) and matrix._band_rows() == rows:
        yield from (piece.array for piece in matrix.pieces())
        return
    if isinstance(matrix, Deferred):  # each slice would compute all of it
        matrix = Strided(matrix.numpy())
    for start in range(0, matrix.shape[0], rows):
        band = matrix.slice(0, range(start, min(start + rows, matrix.shape[0])))
        yield np.ascontiguousarray(band.numpy())


def quantized(matrix: Tensor, bits: int, block: int, name: str) -> tuple[Tensor, Tensor]:
    """The int8 integers of a float32 matrix, and a scale for each `block` along each row."""
    width = matrix.shape[1]
    count = -(-width // block)

    def both(rows: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        integers, scales = np.empty(rows.shape, _INT8), np.empty((len(rows), count), FLOAT32)
        if not _kernels.round_blocks(rows, block, bits, integers, scales):
            raise UnsupportedError(f"the weights of {name!r} are not finite, so cannot be rounded")
        return integers, scales

    return (
        RowWise(lambda rows: both(rows)[0], [matrix], (width,), _INT8),
        RowWise(lambda rows: both(rows)[1], [matrix], (count,)),
    )


def dequantized(integers: Tensor, scales: Tensor, block: int) -> Tensor:
    width = integers.shape[1]
    return RowWise(lambda q, s: q * s.repeat(block, 1)[:, :width], [integers, scales], (width,))


def packed_nibbles(integers: Tensor, zero: int, *row_shape: int) -> Tensor:
    """Bytes that each hold two integers plus `zero`, the first in the low half."""

    def pack(rows: NDArray[Any]) -> NDArray[Any]:
        out = np.empty((len(rows), *row_shape), _UINT8)
        _kernels.pack_nibbles(rows, zero, out.reshape(len(rows), -1))
        return out

    return RowWise(pack, [integers], row_shape, _UINT8)
