"""The texts of an HDF5 file, and its datasets as lazy tensors."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from nnconv.errors import ModelError
from nnconv.formats.keras.hdf5_structure import DAMAGE, Span, Structure, Uncommon, damaged
from nnconv.formats.keras.members import Member
from nnconv.ir import FLOAT32
from nnconv.limits import MAX_ELEMENTS
from nnconv.tensor import MappedFile, Strided, Tensor


class Hdf5File:
    """Paths are from the root, without a leading slash. Links are never followed.

    What Keras writes is read directly, and h5py is asked only about the rest.
    """

    def __init__(self, member: Member) -> None:
        self._member = member
        try:
            try:
                self._structure: Any = Structure(member)
            except Uncommon:
                self._structure = self._library
        except DAMAGE as error:
            raise damaged("it as HDF5", error) from None
        self._mapped = MappedFile(member.path)

    def has(self, path: str) -> bool:
        return self._ask(path, lambda file, at: True) or False

    def children(self, path: str) -> list[str]:
        """The names in a group; none if there is no such group."""
        return self._ask(path, lambda file, at: _as_text(sorted(file.links(at)))) or []

    def attribute(self, path: str, name: str) -> Any:
        """A group's text or list of texts; None if it has none of that name."""
        return _as_text(self._ask(path, lambda file, at: file.attribute(at, name.encode())))

    def tensor(self, path: str) -> Tensor:
        """A dataset. Floats of any width read as float32."""
        found: Span | Tensor | None = self._ask(path, lambda file, at: file.dataset(at, path))
        if found is None:
            raise ModelError(f"weight {path!r} is missing from the file")
        if prod(found.shape) > MAX_ELEMENTS:
            raise ModelError(f"weight {path!r} has the impossible shape {found.shape}")
        if not isinstance(found, Span):
            return found
        stored = np.dtype("<u2" if found.dtype == "|V2" else found.dtype)
        array = self._mapped.array(self._member.start + found.start, stored, found.shape)
        return Strided(array, self._mapped, FLOAT32 if found.dtype[1] in "fV" else stored)

    def _ask(self, path: str, question: Callable[[Any, Any], Any], file: Any = None) -> Any:
        """The answer for the object at a path, or None if there is none."""
        try:
            file = file or self._structure
            try:
                place = _find(file, path)
                return None if place is None else question(file, place)
            except Uncommon:
                return self._ask(path, question, self._library)
        except DAMAGE as error:
            raise damaged(repr(path or "/"), error) from None

    @cached_property
    def _library(self) -> Any:
        from nnconv.formats.keras.hdf5_library import LibraryStructure

        return LibraryStructure(self._member)


def _find(file: Any, path: str) -> Any:
    place = file.root
    for name in filter(None, path.encode(errors="surrogateescape").split(b"/")):
        if name not in (links := file.links(place)):
            return None
        if (place := links[name]) is None:
            raise ModelError(f"{path!r} is a link to other data, which is not followed")
    return place


def _as_text(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value
