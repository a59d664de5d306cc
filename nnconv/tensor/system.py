"""Memory maps and file space: the only module with calls that not every system has."""

from __future__ import annotations

import errno
import mmap
import os
import sys
import weakref
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from nnconv.errors import ModelError
from nnconv.stamps import changed, unchanging, was_written
from nnconv.tensor import _kernels

_MAX_MAPPED_UNUSED = 2**22
_MAX_MAPPED_PER_USED = 8
_MIN_READ_BYTES = 2**9
_BLOCK_BYTES = 2**21  # touching one address can map this much around it
_MAX_RESIDENT_BLOCKS = 3
# Windows cannot replace or remove a mapped file, and `release` does nothing there.
_MAX_COPIED_BYTES = 2**30 if sys.platform == "win32" else 0


class _Map(mmap.mmap):
    guard: _kernels.MapGuard
    """Kept here, since views of a map can outlive its `MappedFile`."""


class MappedFile:
    """A read-only file whose pages are resident only between a read and the next `release`.

    Another program may write to it at any time, so each read is followed by a check.
    """

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        self.data: bytes | _Map
        if 0 < path.stat().st_size <= _MAX_COPIED_BYTES:
            with unchanging(path):
                self.data = path.read_bytes()
        else:
            self._descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
            weakref.finalize(self, os.close, self._descriptor)
            self._status = os.fstat(self._descriptor)
            self.data = _Map(self._descriptor, 0, access=mmap.ACCESS_READ)
        self._blocks: set[int] = set()
        self._address = np.frombuffer(self.data, np.uint8).__array_interface__["data"][0]
        if isinstance(self.data, _Map):
            self.data.guard = _kernels.MapGuard(self._address, len(self.data))

    def check_unchanged(self) -> None:
        """Raise unless all that was read so far is what the file held when it was opened."""
        if isinstance(self.data, _Map) and (
            self.data.guard.has_failed or was_written(self._path, self._descriptor, self._status)
        ):
            raise changed(self._path)

    def array(self, offset: int, dtype: np.dtype[Any], shape: Sequence[int]) -> NDArray[Any]:
        """A view of the file, checked against its size."""
        end = offset + prod(shape) * dtype.itemsize
        if offset < 0 or min(shape, default=0) < 0 or end > len(self.data):
            raise ModelError("its data lies past the end of the file, which may be truncated")
        return np.ndarray(shape, dtype, self.data, offset)

    def release(self) -> None:
        """Hand back all pages. They are read again if needed."""
        self._blocks = set()
        if not isinstance(self.data, bytes) and sys.platform != "win32":
            self.data.madvise(mmap.MADV_DONTNEED)

    def done_with(self, view: NDArray[Any]) -> None:
        """Say that a view was read, so that only a few blocks are resident at any time."""
        self.check_unchanged()
        start, end = byte_bounds(view)
        self._blocks.update(range(start // _BLOCK_BYTES, end // _BLOCK_BYTES + 1))
        if len(self._blocks) > _MAX_RESIDENT_BLOCKS:
            self.release()

    def read_scattered(self, view: NDArray[Any]) -> NDArray[Any] | None:
        """A copy of a view whose runs lie far apart, or None if the map serves it better."""
        start, end = byte_bounds(view)
        allowed = min(_MAX_MAPPED_UNUSED + view.nbytes, _MAX_MAPPED_PER_USED * view.nbytes)
        if end - start <= allowed or view.itemsize not in view.strides:
            return None
        axis = view.strides.index(view.itemsize)
        runs = np.moveaxis(view, axis, -1)
        run_bytes = runs.shape[-1] * runs.itemsize
        if run_bytes < _MIN_READ_BYTES or isinstance(self.data, bytes) or sys.platform == "win32":
            return None
        offsets = np.asarray(view.ctypes.data - self._address, np.int64)
        for size, stride in zip(runs.shape[:-1], runs.strides):
            offsets = np.add.outer(offsets, np.arange(size, dtype=np.int64) * stride)
        copy = np.empty(runs.shape, runs.dtype)
        rows = copy.view(np.uint8).reshape(-1, run_bytes)
        if not _kernels.read_runs(self._descriptor, offsets.ravel(), rows):
            raise changed(self._path)
        self.check_unchanged()
        return np.moveaxis(copy, -1, axis)


def reserve(descriptor: int, size: int) -> None:
    """Allocate a file up front: writes get faster, and a full disk shows at once."""
    if size and hasattr(os, "posix_fallocate"):
        try:
            os.posix_fallocate(descriptor, 0, size)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):
                raise


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
