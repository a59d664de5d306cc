"""Tells whether a file changed while it was being read."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from stat import S_ISREG

from nnconv.errors import ModelError


def stamp_of(path: Path) -> tuple[int, ...] | None:
    """Differs once the file is written or replaced. A folder has none."""
    try:
        status = path.stat()
    except OSError:
        return None
    if not S_ISREG(status.st_mode):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def changed(path: Path) -> ModelError:
    return ModelError(f"{path.name!r} changed or became unreadable while it was in use; try again")


@contextmanager
def unchanging(path: Path) -> Iterator[None]:
    """Raises if the file changes in the block, also in place of an error that this caused."""
    before = stamp_of(path)
    try:
        yield
    except Exception:
        if stamp_of(path) == before:
            raise
    else:
        if stamp_of(path) == before:
            return
    raise changed(path)


def was_written(path: Path, descriptor: int, before: os.stat_result) -> bool:
    """Whether an open file's content changed. Renaming, replacing or removing it does no harm."""
    now = os.fstat(descriptor)
    if (now.st_size, now.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
        return True
    if now.st_ctime_ns == before.st_ctime_ns:
        return False
    # A writer can put the time of modification back, but not this one, which other things move too.
    others = ("st_nlink", "st_mode", "st_uid", "st_gid")
    is_in_place = (stamp := stamp_of(path)) is not None and stamp[0] == now.st_ino
    return is_in_place and all(getattr(now, field) == getattr(before, field) for field in others)
