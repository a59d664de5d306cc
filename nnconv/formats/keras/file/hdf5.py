"""The texts of an HDF5 file, and its datasets as lazy tensors."""

from __future__ import annotations

import os
import weakref
from functools import cached_property
from math import prod
from typing import IO, Any, NamedTuple

import numpy as np

from nnconv.errors import ModelError
from nnconv.formats.frontend.members import Member, check_inflation
from nnconv.formats.keras.file.hdf5_process import library
from nnconv.ir import FLOAT32
from nnconv.limits import MAX_ELEMENTS
from nnconv.stamps import unchanging
from nnconv.tensor import Deferred, MappedFile, Strided, Tensor

_ROOT = -1
_BFLOAT16 = "|V2"


class _Dataset(NamedTuple):
    refusal: str = ""
    shape: tuple[int, ...] = ()
    dtype: str = ""
    start: int | None = None
    """Where it lies in the file, if it does so as a plain array."""
    inflated: int = 0
    """Otherwise, the bytes that decoding it takes."""


class Hdf5File:
    """Paths are from the root, without a leading slash. Links are never followed.

    h5py lists the whole file at once, in another process. The weights are mapped in this one.
    """

    def __init__(self, member: Member) -> None:
        self._member = member
        self._inflated = 0
        with unchanging(member.path):
            self._objects = library.ask(member)
            if isinstance(self._objects, str):
                raise _damaged("it as HDF5", self._objects)
            self._mapped = MappedFile(member.path)

    def has(self, path: str) -> bool:
        return self._find(path) is not None

    def children(self, path: str) -> list[str]:
        """The names in a group; none if there is no such group."""
        return _as_text(sorted(_group(self._find(path), path)["links"]))

    def attribute(self, path: str, name: str) -> Any:
        """A group's text or list of texts; None if it has none of that name."""
        return _as_text(_group(self._find(path), path)["texts"].get(name.encode()))

    def tensor(self, path: str) -> Tensor:
        """A dataset. Floats of any width read as float32."""
        if (found := self._find(path)) is None:
            raise ModelError(f"weight {path!r} is missing from the file")
        if "links" in found:
            raise _damaged(repr(path), "a dataset is expected")
        dataset = _Dataset(**found)
        if dataset.refusal:
            raise ModelError(f"weight {path!r} {dataset.refusal}")
        if prod(dataset.shape) > MAX_ELEMENTS:
            raise ModelError(f"weight {path!r} has the impossible shape {dataset.shape}")
        is_bfloat16 = dataset.dtype == _BFLOAT16
        stored = np.dtype("<u2" if is_bfloat16 else dataset.dtype)
        dtype = FLOAT32 if is_bfloat16 or stored.kind == "f" else stored.newbyteorder("=")
        if dataset.start is None:
            return self._decoded(path, dataset, stored if is_bfloat16 else dtype, dtype)
        if dataset.start + prod(dataset.shape) * stored.itemsize > self._member.size:
            raise _damaged(f"weight {path!r}", "it lies past the end")
        array = self._mapped.array(self._member.start + dataset.start, stored, dataset.shape)
        return Strided(array, self._mapped, dtype)

    def _decoded(
        self, path: str, dataset: _Dataset, stored: np.dtype[Any], dtype: np.dtype[Any]
    ) -> Tensor:
        """Decoded once, into a temporary file, so that memory stays flat."""
        if not prod(dataset.shape):
            return Strided(np.empty(dataset.shape, dtype))
        self._inflated += dataset.inflated
        check_inflation(self._inflated, self._member.size)
        with unchanging(self._member.path):
            values = library.ask(self._member, _as_bytes(path), stored.str, dataset.inflated)
            self._mapped.check_unchanged()
        if isinstance(values, str):
            raise _damaged(f"weight {path!r}", values)
        start = self._scratch.seek(0, os.SEEK_END)
        self._scratch.write(values.data)
        self._scratch.flush()

        def load() -> Tensor:
            array = np.memmap(self._scratch, stored, "r", start, prod(dataset.shape))
            return Strided(np.asarray(array).reshape(dataset.shape), None, dtype)

        return Deferred(dataset.shape, dtype, load)

    @cached_property
    def _scratch(self) -> IO[bytes]:
        from tempfile import TemporaryFile

        file = TemporaryFile(prefix="nnconv-")  # noqa: SIM115  (closed with this object)
        weakref.finalize(self, file.close)
        return file

    def _find(self, path: str) -> dict[str, Any] | None:
        found = self._object(_ROOT, path)
        for name in filter(None, _as_bytes(path).split(b"/")):
            if name not in (links := _group(found, path)["links"]):
                return None
            found = self._object(links[name], path)
        return found

    def _object(self, address: int | None, path: str) -> dict[str, Any]:
        if address is None:
            raise ModelError(f"{path!r} is a link to other data, which is not followed")
        if isinstance(found := self._objects[address], str):
            raise _damaged(repr(path or "/"), found)
        return found


def _group(found: dict[str, Any] | None, path: str) -> dict[str, Any]:
    """Its "texts" and "links" by name. A link is an address, or None if it leads to other data."""
    if found is not None and "links" not in found:
        raise _damaged(repr(path), "a group is expected")
    return found or {"links": {}, "texts": {}}


def _damaged(what: str, cause: str) -> ModelError:
    return ModelError(f"cannot read {what}; the file is truncated or damaged ({cause})")


def _as_bytes(path: str) -> bytes:
    return path.encode(errors="surrogateescape")


def _as_text(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value
