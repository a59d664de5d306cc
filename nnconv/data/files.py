"""Arrays in .npy and .npz files, which stay there until a sample is read."""

from __future__ import annotations

import shutil
import struct
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO
from zipfile import ZIP_STORED, ZipFile, ZipInfo, is_zipfile

import numpy as np

from nnconv.errors import OptionError
from nnconv.tensor import MappedFile, Strided

_ZIP_HEADER = struct.Struct("<26xHH")


class ArrayFile:
    """`arrays` has those of an .npz, or the one of an .npy under the empty name."""

    def __init__(self, path: Path) -> None:
        self._unpacked: TemporaryDirectory[str] | None = None
        try:
            with path.open("rb") as file:
                is_array = file.read(6) == np.lib.format.MAGIC_PREFIX
            if is_array or not is_zipfile(path):
                self.arrays = {"": _mapped(path, 0)}
                return
            with ZipFile(path) as archive:
                self.arrays = {
                    member.filename.removesuffix(".npy"): self._member(path, archive, index, member)
                    for index, member in enumerate(archive.infolist())
                }
        except Exception as error:  # NumPy, zipfile and zlib each have their own
            raise OptionError(f"cannot read {str(path)!r} as .npy or .npz: {error}") from None

    def _member(self, path: Path, archive: ZipFile, index: int, member: ZipInfo) -> Strided:
        if member.compress_type == ZIP_STORED:
            with path.open("rb") as file:
                file.seek(member.header_offset)
                name_and_extra = sum(_ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size)))
                return _mapped(path, file.tell() + name_and_extra)
        self._unpacked = self._unpacked or TemporaryDirectory(ignore_cleanup_errors=True)
        copy = Path(self._unpacked.name, f"{index}.npy")
        with archive.open(member) as packed, copy.open("wb") as file:
            shutil.copyfileobj(packed, file)
        return _mapped(copy, 0)


def _mapped(path: Path, offset: int) -> Strided:
    with path.open("rb") as file:
        file.seek(offset)
        shape, is_fortran, dtype = _header(file)
        start = file.tell()
    if dtype.hasobject:
        raise ValueError("it holds Python objects, which are not loaded")
    mapped = MappedFile(path)
    array = mapped.array(start, dtype, shape[::-1] if is_fortran else shape)
    return Strided(array.T if is_fortran else array, mapped)


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[np.generic]]:
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)
