"""Memory maps and file space: the only module with calls that not every system has."""

from __future__ import annotations

import errno
import mmap
import os
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nnconv.errors import ModelError

if TYPE_CHECKING:
    from numpy.typing import NDArray


class MappedFile:
    """A read-only file whose pages are resident only between a read and the next `release`."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self.data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._address = np.frombuffer(self.data, np.uint8).__array_interface__["data"][0]

    def array(self, offset: int, dtype: np.dtype[Any], shape: Sequence[int]) -> NDArray[Any]:
        """A view of the file, checked against its size."""
        end = offset + prod(shape) * dtype.itemsize
        if offset < 0 or min(shape, default=0) < 0 or end > len(self.data):
            raise ModelError("its data lies past the end of the file, which may be truncated")
        return np.ndarray(shape, dtype, self.data, offset)

    def release(self, view: NDArray[Any] | None = None) -> None:
        """Hand back the pages under a view, or all of them. They are read again if needed."""
        if not hasattr(mmap, "MADV_DONTNEED"):
            return
        start, end = 0, len(self.data)
        if view is not None:
            first = view.__array_interface__["data"][0] - self._address
            reach = [(size - 1) * stride for size, stride in zip(view.shape, view.strides)]
            start = first + sum(step for step in reach if step < 0)
            end = first + sum(step for step in reach if step > 0) + view.itemsize
            start -= start % mmap.PAGESIZE
        if start < end:
            self.data.madvise(mmap.MADV_DONTNEED, start, end - start)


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
