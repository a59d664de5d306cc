"""The zip: a program as JSON, and a member of raw bytes for each storage of its tensors."""

from __future__ import annotations

import json
import re
from math import prod
from pathlib import Path

import numpy as np

from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.frontend.members import Member, Zip, check_inflation
from nnconv.formats.pt2 import HOW_TO_EXPORT, PICKLED
from nnconv.formats.pt2.file.types import STRIDED, Json, computed_type, sizes_in, type_name, whole
from nnconv.limits import MAX_ELEMENTS, MAX_MADE_ELEMENTS
from nnconv.tensor import MappedFile, Strided, Tensor

_SCHEMA_MAJOR = 8


class Archive:
    def __init__(self, members: Zip, size: int) -> None:
        self._members, self._size = members, size
        self._views: set[tuple[object, ...]] = set()
        self._viewed_bytes = 0
        self._files: dict[Path, MappedFile] = {}
        self._storages: dict[str, Member] = {}
        self._repeated = 0
        name = self._model_name()
        if f"data/weights/{name}.pt" in members.names():
            raise ModelError(PICKLED)
        order = members.find("byteorder")
        if order and order._replace(size=min(order.size, 8)).read() != b"little":
            raise UnsupportedError("it was saved on a big-endian machine")
        self.program = self._json(f"models/{name}.json")
        if (major := self.program["schema_version"]["major"]) != _SCHEMA_MAJOR:
            raise UnsupportedError(
                f"its schema has version {major!r:.20}, and nnconv reads version {_SCHEMA_MAJOR}"
            )
        self._entries = {
            key: (f"data/{kind}/{entry['path_name']}", entry)
            for kind in ("constants", "weights")
            for key, entry in self._json(f"data/{kind}/{name}_{kind}_config.json")["config"].items()
        }

    def _model_name(self) -> str:
        matches = (re.fullmatch(r"models/([^/]+)\.json", name) for name in self._members.names())
        names = [match[1] for match in matches if match]
        if not names:
            raise ModelError(
                "this .pt2 file holds no exported program, though it may hold compiled code; "
                f"take the model that it was made from, and {HOW_TO_EXPORT}"
            )
        if len(names) > 1:
            raise UnsupportedError(
                f"it holds {len(names)} programs; save each by itself with torch.export.save"
            )
        return names[0]

    def _find(self, name: str, is_checked: bool) -> Member:
        if (member := self._members.find(name, is_checked)) is None:
            raise ModelError(f"its {name:.200} is missing")
        return member

    def _json(self, name: str) -> Json:
        try:
            return json.loads(self._find(name, True).read_json())
        except (ValueError, RecursionError):
            raise ModelError(f"its {name} is not valid JSON") from None

    def storage_of(self, name: str) -> str:
        return self._entries[name][0]

    def tensor(self, name: str) -> Tensor:
        """A parameter, buffer or constant, as a view of the mapped file."""
        storage, entry = self._entries[name]
        if entry["use_pickle"]:
            raise UnsupportedError(
                "it is kept in a pickle, which is never opened since it can run code; "
                "export the model with plain tensors as its weights"
            )
        meta = entry["tensor_meta"]
        kind = type_name(meta["dtype"])
        if (dtype := computed_type(kind)) is None or meta["layout"] != STRIDED:
            raise UnsupportedError(f"it is a {'sparse' if dtype else kind} tensor")
        stored = np.dtype("uint16" if kind == "bfloat16" else kind)
        shape, strides = (
            [whole(size["as_int"]) for size in sizes_in(meta, key)] for key in ("sizes", "strides")
        )
        if prod(filter(None, shape)) > MAX_ELEMENTS:
            raise ModelError(f"it has more than the limit of {MAX_ELEMENTS:,} elements")
        if 0 in shape:
            return Strided(np.zeros(shape, dtype))
        if storage not in self._storages:
            self._storages[storage] = self._find(storage, False)
        member = self._storages[storage]
        first = whole(meta["storage_offset"]["as_int"])
        count = 1 + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
        if (first + count) * stored.itemsize > member.size:
            raise ModelError(f"its data lies past the end of {storage:.200}")
        self._repeated += max(prod(shape) - count, 0)
        if self._repeated > MAX_MADE_ELEMENTS:
            raise ModelError(f"its strides repeat more than {MAX_MADE_ELEMENTS:,} elements")
        if (view := (storage, first, kind, *shape, *strides)) not in self._views:
            self._views.add(view)  # tied weights count once
            self._viewed_bytes += count * stored.itemsize
            check_inflation(self._viewed_bytes, self._size)
        if member.path not in self._files:
            self._files[member.path] = MappedFile(member.path)
        file = self._files[member.path]
        flat = file.array(member.start + first * stored.itemsize, stored, [count])
        steps = [step * stored.itemsize if size > 1 else 0 for size, step in zip(shape, strides)]
        return Strided(np.ndarray(shape, stored, flat, 0, steps), file, dtype)
