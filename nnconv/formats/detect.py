"""Tells a source's format from its content."""

from __future__ import annotations

from pathlib import Path

from nnconv.errors import ModelError

_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"


def detect_format(path: Path) -> str:
    if path.is_dir():
        raise ModelError("this is a folder, and holds no model that nnconv reads")
    if path.exists() and not path.is_file():
        raise ModelError("this is not a regular file")
    with path.open("rb") as file:
        head = file.read(4096)
    if not head:
        raise ModelError("the file is empty")
    # HDF5 may start after a block of the user's own.
    if any(head.startswith(_HDF5_MAGIC, offset) for offset in (0, 512, 1024, 2048)):
        return "keras"
    raise ModelError("this is not a model in a format that nnconv reads (Keras .h5)")
