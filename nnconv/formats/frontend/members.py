"""The files of a model, in its zip or in the folder that it was unzipped to."""

from __future__ import annotations

import os
import struct
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from nnconv.errors import ModelError
from nnconv.formats.frontend.signatures import LFS_POINTER
from nnconv.limits import (
    FREE_DESCRIPTION_BYTES,
    FREE_INFLATION,
    MAX_DESCRIPTION_BYTES,
    MAX_INFLATION,
    MAX_JSON_PARTS,
)

if TYPE_CHECKING:
    from nnconv.ir import ModelInfo

_LOCAL_HEADER = struct.Struct("<26xHH")
_BLOCK_BYTES = 2**18


def check_inflation(inflated: int, stored: int, is_json: bool = False) -> None:
    free = min(FREE_DESCRIPTION_BYTES, FREE_INFLATION) if is_json else FREE_INFLATION
    if inflated > max(free, stored * MAX_INFLATION):
        raise ModelError(f"{stored} bytes of it claim to decompress to {inflated}")


def checked_json(text: bytes) -> bytes:
    """Before it is parsed, since each object and list then takes many times its two bytes."""
    if text.count(b"{") + text.count(b"[") > MAX_JSON_PARTS:
        raise ModelError(
            f"its JSON has more than the limit of {MAX_JSON_PARTS:,} objects and lists"
        )
    return text


class Member(NamedTuple):
    """A run of bytes in a file on disk."""

    path: Path
    start: int
    size: int
    keeper: Any = None
    """Deletes a temporary file once it is dropped."""

    @staticmethod
    def whole(path: Path) -> Member:
        return Member(path, 0, path.stat().st_size)

    def read_json(self) -> bytes:
        if self.size > MAX_DESCRIPTION_BYTES:
            raise ModelError(
                f"its JSON is larger than the limit of {MAX_DESCRIPTION_BYTES:,} bytes"
            )
        return checked_json(self.read())

    def read(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.start)
            return file.read(self.size)

    def checksum(self) -> int:
        from zlib import crc32

        found = 0
        with self.path.open("rb", buffering=0) as file:
            file.seek(self.start)
            for left in range(self.size, 0, -_BLOCK_BYTES):
                found = crc32(file.read(min(left, _BLOCK_BYTES)), found)
        return found


class Folder:
    def __init__(self, path: Path, info: ModelInfo) -> None:
        self._path = path
        self._info = info

    def find(self, name: str) -> Member | None:
        path = self._path / name
        if Path(name).name != name and not name.startswith("assets/"):
            raise ModelError(f"{name!r} lies outside the model's folder, and is not followed")
        if not path.resolve().is_relative_to(self._path.resolve()):
            raise ModelError(
                f"{name!r} is a link out of the model's folder, and is not followed; "
                "if you trust it, as in Hugging Face's cache, copy the folder with `cp -rL`"
            )
        if not path.is_file():
            return None
        if Member(path, 0, len(LFS_POINTER)).read() == LFS_POINTER:
            raise ModelError(f"its {name} is a Git LFS pointer; fetch the file with `git lfs pull`")
        self._info.companions = [*self._info.companions, path]
        return Member.whole(path)


class Zip:
    """Members are only ever looked up by name, so their own paths lead nowhere."""

    def __init__(self, path: Path, landmark: str) -> None:
        """Names count from the folder that holds the file `landmark`."""
        import zipfile

        self._path = path
        self._inflated = 0
        self._copies: list[str] = []
        try:
            with zipfile.ZipFile(path) as archive:
                entries = archive.infolist()
        except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
            raise ModelError(f"this zip is truncated or damaged ({error})") from None
        # Zipping an unzipped model again often adds its folder, with either kind of slash.
        self.entries = {entry.filename.replace("\\", "/"): entry for entry in entries}
        found = [name for name in self.entries if name.rpartition("/")[2] == landmark]
        self._folder = min(found, key=len, default="").removesuffix(landmark)

    def names(self) -> list[str]:
        inside = [name for name in self.entries if name.startswith(self._folder)]
        return [name.removeprefix(self._folder) for name in inside]

    def close(self) -> None:
        """Remove the inflated copies now, since the command runs no finalisers. Maps stay valid."""
        for name in self._copies:
            _remove(name)

    def find(self, name: str, is_checked: bool = True) -> Member | None:
        if (entry := self.entries.get(self._folder + name)) is None:
            return None
        if entry.flag_bits & 1:
            raise ModelError(f"its {name} is encrypted")
        if entry.compress_type:
            return self._inflate(entry)
        header = Member(self._path, max(entry.header_offset, 0), _LOCAL_HEADER.size).read()
        if len(header) == _LOCAL_HEADER.size and header.startswith(b"PK\3\4"):
            start = entry.header_offset + len(header) + sum(_LOCAL_HEADER.unpack(header))
            if start + entry.file_size <= self._path.stat().st_size:
                member = Member(self._path, start, entry.file_size)
                if not is_checked or member.checksum() == entry.CRC:
                    return member
        raise ModelError(f"its {name} is truncated or damaged")

    def _inflate(self, entry: Any) -> Member:
        """Into a temporary file, so that weights are mapped like any others."""
        import shutil
        import tempfile
        import weakref
        import zipfile
        import zlib

        if entry.compress_type != zipfile.ZIP_DEFLATED:
            raise ModelError(f"its {entry.filename} is not deflated or stored; unzip it first")
        self._inflated += entry.file_size
        check_inflation(self._inflated, size := self._path.stat().st_size)
        check_inflation(entry.file_size, size, is_json=entry.filename.endswith(".json"))
        descriptor, name = tempfile.mkstemp(prefix="nnconv-")
        self._copies.append(name)
        keeper = _Keeper()
        weakref.finalize(keeper, _remove, name)
        try:
            with os.fdopen(descriptor, "wb") as copy, zipfile.ZipFile(self._path) as archive:
                shutil.copyfileobj(archive.open(entry), copy)
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError) as error:
            raise ModelError(f"its {entry.filename} is damaged ({error})") from None
        return Member.whole(Path(name))._replace(keeper=keeper)


def _remove(name: str) -> None:
    with suppress(FileNotFoundError, PermissionError):  # Windows keeps a file that is still open
        Path(name).unlink()


class _Keeper:
    """Lives as long as a temporary file is needed."""
