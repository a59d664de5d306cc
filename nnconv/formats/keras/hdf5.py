"""HDF5 datasets as lazy tensors. It uses h5py's low level, which is several times faster."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5g, h5l, h5t

from nnconv.errors import ModelError
from nnconv.formats.keras.members import Member, check_inflation
from nnconv.ir import FLOAT32
from nnconv.limits import MAX_ELEMENTS
from nnconv.tensor import Deferred, MappedFile, Strided, Tensor

_MAPPABLE: list[tuple[Any, np.dtype[Any]]] = [
    (h5t.IEEE_F32LE, np.dtype("<f4")),
    (h5t.py_create(np.dtype("<f2")), np.dtype("<f2")),
    (h5t.IEEE_F64LE, np.dtype("<f8")),
]


@contextmanager
def reading(what: str) -> Iterator[None]:
    """h5py reports a damaged file through most of the built-in exceptions."""
    try:
        yield
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError) as error:
        raise ModelError(
            f"cannot read {what}; the file is truncated or damaged ({error})"
        ) from None


class Hdf5File:
    """Paths are from the root, without a leading slash. Links are never followed."""

    def __init__(self, member: Member) -> None:
        with reading("it as HDF5"):
            if member.start:
                self._file = h5py.File(member.open(), "r")
            else:
                self._file = h5py.File(member.path, "r", locking=False)
        self._member = member
        self._mapped = MappedFile(member.path)
        self._inflated = 0
        self._groups: dict[str, Any] = {"": h5g.open(self._file.id, b"/")}

    def has(self, path: str) -> bool:
        with reading(repr(path)):
            return self._link(path) is not None

    def children(self, path: str) -> list[str]:
        """The names in a group; none if there is no such group."""
        with reading(repr(path)):
            names: list[bytes] = []
            if (group := self._group(path)) is not None:
                group.links.iterate(names.append)
            return _as_text(names)

    def attribute(self, path: str, name: str) -> Any:
        """A group's text or list of texts; None if it has none of that name."""
        with reading(f"attribute {name!r} of {path or '/'!r}"):
            group = self._group(path)
            if group is None or not h5a.exists(group, name.encode()):
                return None
            attribute = h5a.open(group, name.encode())
            if attribute.get_type().get_class() != h5t.STRING:
                # Empty lists are stored as floats. Reading a damaged type can crash the library.
                return [] if attribute.shape == (0,) else None
            dtype = attribute.dtype
            values = np.empty(attribute.shape or (), dtype)
            attribute.read(values, h5t.py_create(dtype))
            return _as_text(values.tolist())

    def tensor(self, path: str) -> Tensor:
        """A dataset. Floats of any width read as float32."""
        with reading(f"weight {path!r}"):
            if (link := self._link(path)) is None:
                raise ModelError(f"weight {path!r} is missing from the file")
            dataset = h5d.open(*link)
            shape, stored, offset = dataset.shape, dataset.get_type(), dataset.get_offset()
            if shape is None or prod(shape) > MAX_ELEMENTS:
                raise ModelError(f"weight {path!r} has the impossible shape {shape}")
            if offset is not None and (dtype := _mappable(stored)) is not None:
                array = self._mapped.array(self._member.start + offset, dtype, shape)
                return Strided(array, self._mapped, FLOAT32)
            return self._decoded(path, h5py.Dataset(dataset))

    def _decoded(self, path: str, dataset: h5py.Dataset) -> Tensor:
        if dataset.external or dataset.is_virtual:
            raise ModelError(f"weight {path!r} is stored in another file, which is not followed")
        is_bfloat = _is_bfloat16(dataset.id.get_type())
        if dataset.dtype.kind not in "fiub" and not is_bfloat:
            raise ModelError(f"weight {path!r} holds {dataset.dtype}, not numbers")
        if dataset.size and not dataset.id.get_storage_size():
            raise ModelError(f"weight {path!r} has no data")
        self._inflated += max(dataset.size, prod(dataset.chunks or ())) * dataset.dtype.itemsize
        check_inflation(self._inflated, self._member.size)
        dtype = FLOAT32 if dataset.dtype.kind in "fV" else dataset.dtype.newbyteorder("=")

        def load() -> Tensor:
            with reading(f"weight {path!r}"):
                if is_bfloat:
                    return Strided(np.asarray(dataset[()]).view("<u2"), None, FLOAT32)
                return Strided(np.asarray(dataset[()], dtype))

        return Deferred(dataset.shape, dtype, load)

    def _group(self, path: str) -> Any:
        if path not in self._groups:
            link = self._link(path)
            self._groups[path] = link and h5g.open(*link)
        return self._groups[path]

    def _link(self, path: str) -> tuple[Any, bytes] | None:
        """The parent group and the name within it."""
        folder, _, last = path.rstrip("/").rpartition("/")
        parent, name = self._group(folder.rstrip("/")), last.encode(errors="surrogateescape")
        if parent is None or not name or not parent.links.exists(name):
            return None
        if parent.links.get_info(name).type != h5l.TYPE_HARD:
            raise ModelError(f"{path!r} is a link to other data, which is not followed")
        return parent, name


def _is_bfloat16(stored: Any) -> bool:
    """HDF5 has no such type, so Keras stores two opaque bytes."""
    return bool(stored.get_class() == h5t.OPAQUE and stored.get_size() == 2)


def _mappable(stored: Any) -> np.dtype[Any] | None:
    for known, dtype in _MAPPABLE:
        if stored == known:
            return dtype
    return np.dtype("<u2") if _is_bfloat16(stored) else None


def _as_text(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value
