"""The HDF5 that Keras does not write, read through h5py: newer layouts, chunks and filters."""

from __future__ import annotations

from math import prod
from typing import Any

import h5py
import numpy as np
from h5py import h5, h5a, h5d, h5g, h5l, h5t

from nnconv.errors import ModelError
from nnconv.formats.keras.hdf5_structure import DAMAGE, Span, damaged
from nnconv.formats.keras.members import Member, check_inflation
from nnconv.ir import FLOAT32
from nnconv.tensor import Deferred, Strided, Tensor

_FLOATS = {"<f4": h5t.IEEE_F32LE, "<f2": h5t.py_create(np.dtype("<f2")), "<f8": h5t.IEEE_F64LE}


class LibraryStructure:
    """As `Structure`, but an object goes by its parent and name."""

    def __init__(self, member: Member) -> None:
        # Opened by its path, it would be locked, or clash with the caller's own handle.
        self._file = h5py.File(member.open(), "r")
        self._member = member
        self._inflated = 0
        self._groups: dict[Any, dict[bytes, Any]] = {}
        self.root = self._file.id, b"/"

    def links(self, place: Any) -> dict[bytes, Any]:
        if place not in self._groups:
            group, names = h5g.open(*place), list[bytes]()
            # Sorting the names of a damaged group crashes the library.
            group.links.iterate(names.append, order=h5.ITER_NATIVE)
            self._groups[place] = {
                name: (group, name) if group.links.get_info(name).type == h5l.TYPE_HARD else None
                for name in names
            }
        return self._groups[place]

    def attribute(self, place: Any, name: bytes) -> Any:
        if not h5a.exists(group := h5g.open(*place), name):
            return None
        attribute = h5a.open(group, name)
        if attribute.get_type().get_class() != h5t.STRING or len(attribute.shape or ()) > 1:
            # Reading a damaged type can crash the library.
            return [] if attribute.shape == (0,) else None
        values = np.empty(attribute.shape or (), attribute.dtype)
        attribute.read(values, h5t.py_create(attribute.dtype))
        return values.tolist()

    def dataset(self, place: Any, path: str) -> Span | Tensor:
        dataset = h5d.open(*place)
        shape, stored, offset = dataset.shape, dataset.get_type(), dataset.get_offset()
        if shape is None:
            raise ModelError(f"weight {path!r} has no shape")
        is_bfloat = stored.get_class() == h5t.OPAQUE and stored.get_size() == 2
        dtype = "|V2" if is_bfloat else next((k for k in _FLOATS if _FLOATS[k] == stored), None)
        if offset is not None and dtype and dataset.get_storage_size():
            return Span(offset, dtype, shape)
        return self._decoded(path, h5py.Dataset(dataset), is_bfloat)

    def _decoded(self, path: str, dataset: h5py.Dataset, is_bfloat: bool) -> Tensor:
        if dataset.external or dataset.is_virtual:
            raise ModelError(f"weight {path!r} is stored in another file, which is not followed")
        if dataset.dtype.kind not in "fiub" and not is_bfloat:
            raise ModelError(f"weight {path!r} holds {dataset.dtype}, not numbers")
        if dataset.size and not dataset.id.get_storage_size():
            raise ModelError(f"weight {path!r} has no data")
        self._inflated += max(dataset.size, prod(dataset.chunks or ())) * dataset.dtype.itemsize
        check_inflation(self._inflated, self._member.size)
        dtype = FLOAT32 if dataset.dtype.kind in "fV" else dataset.dtype.newbyteorder("=")

        def load() -> Tensor:
            try:
                if is_bfloat:
                    return Strided(np.asarray(dataset[()]).view("<u2"), None, FLOAT32)
                return Strided(np.asarray(dataset[()], dtype))
            except DAMAGE as error:
                raise damaged(f"weight {path!r}", error) from None

        return Deferred(dataset.shape, dtype, load)
