"""What several formats need to tell their files from others."""

from __future__ import annotations

from pathlib import Path

from nnconv.errors import ModelError

LFS_POINTER = b"version https://git-lfs"


def names_in_zip(path: Path, head: bytes) -> set[str]:
    """Without their folders. None at all if the file is no zip."""
    if not head.startswith(b"PK"):
        return set()
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            return {name.replace("\\", "/").rpartition("/")[2] for name in archive.namelist()}
    except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
        raise ModelError(f"this zip is truncated or damaged ({error})") from None
