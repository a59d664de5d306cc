"""Lets one conversion at a time move its files into a folder."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def folder_locked(folder: Path) -> Iterator[None]:
    """Against other processes and threads. The system frees the lock of one that is killed."""
    with ExitStack() as held:
        with suppress(OSError):  # a file system without locks can still be written to
            while not _lock(folder / ".nnconv-lock.tmp", held):
                held.close()
                time.sleep(0.001)
        yield


def _lock(path: Path, held: ExitStack) -> bool:
    if sys.platform == "win32":
        import msvcrt

        try:
            descriptor = os.open(path, os.O_CREAT | os.O_RDWR | os.O_TEMPORARY)
            held.callback(os.close, descriptor)
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except PermissionError:  # it is held, or being removed
            return False
        return True
    import fcntl

    descriptor = os.open(path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o666)
    held.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    except OSError:
        path.unlink()
        raise
    try:  # whoever held it has removed the file, and a third may have made a new one
        if not os.path.samestat(os.fstat(descriptor), path.stat()):
            return False
    except FileNotFoundError:
        return False
    held.callback(_remove, path)
    return True


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
