"""Lays out the file of weights, in which views of one array still share their bytes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nnconv.tensor import Chunk, Stored, Strided, Tensor

_ALIGNMENT = 64
_BYTE = np.dtype(np.uint8)


class _View(NamedTuple):
    start: int
    end: int
    number: int
    """Its place among all tensors."""


class WeightsFile:
    def __init__(self) -> None:
        self._tensors: list[Tensor] = []

    def add(self, tensor: Tensor) -> int:
        """Gives its number. A `Strided` is stored as its array lies in memory, with no scale."""
        self._tensors.append(tensor)
        return len(self._tensors) - 1

    def layout(self) -> tuple[dict[int, int], list[Chunk], int]:
        """The offset of each tensor's first element, the file's content, and its size."""
        offsets: dict[int, int] = {}
        chunks: list[Chunk] = []
        size, runs = 0, self._runs()
        for number, tensor in enumerate(self._tensors):
            if number in offsets:
                continue
            gap = -size % _ALIGNMENT
            size += gap
            if run := runs.get(number):
                lowest: Any = self._tensors[run[0].number]
                length = max(view.end for view in run) - run[0].start
                data = Stored(Strided(_bytes_from(lowest.array, length), lowest.file), _BYTE)
                for view in run:
                    member: Any = self._tensors[view.number]
                    offsets[view.number] = size + _address(member.array) - run[0].start
            else:
                data, offsets[number] = Stored(tensor, tensor.dtype), size
            chunks += [bytes(gap), data]
            size += data.nbytes
        return offsets, chunks, size

    def _runs(self) -> dict[int, list[_View]]:
        """For each view, all those that its memory overlaps, directly or not, by address."""
        views = [
            _View(*_bounds(tensor.array), number)
            for number, tensor in enumerate(self._tensors)
            if isinstance(tensor, Strided)
        ]
        runs: dict[int, list[_View]] = {}
        run: list[_View] = []
        end = 0
        for view in sorted(views):
            if view.start >= end:
                run = []
            run.append(view)
            runs[view.number], end = run, max(end, view.end)
        return runs


def _address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def _bounds(array: np.ndarray) -> tuple[int, int]:
    reach = [(size - 1) * stride for size, stride in zip(array.shape, array.strides)]
    back, forward = sum(min(n, 0) for n in reach), sum(max(n, 0) for n in reach)
    return _address(array) + back, _address(array) + forward + array.itemsize


def _bytes_from(array: np.ndarray, length: int) -> np.ndarray:
    """Memory from the array's lowest address on."""
    corner = [slice(-1, None) if stride < 0 else slice(1) for stride in array.strides]
    first = array[(*corner, ...)].reshape(1).view(_BYTE)
    return as_strided(first, (length,), (1,), writeable=False)
