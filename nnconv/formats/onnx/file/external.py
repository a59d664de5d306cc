"""Finds tensors' external data, without leaving the model's folder."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnconv.errors import ModelError
from nnconv.formats.onnx.file.proto import pb
from nnconv.limits import FREE_INFLATION, MAX_INFLATION
from nnconv.tensor import MappedFile

# A model may have a file for each tensor, and each map holds file descriptors.
_MAX_MAPPED_FILES = 100
_MIN_MAPPED_BYTES = 2**18


class MissingDataError(ModelError):
    pass


class Data(NamedTuple):
    content: np.ndarray[Any, np.dtype[np.uint8]]
    file: MappedFile | None


class ExternalData:
    def __init__(self, model_path: Path) -> None:
        self._model_path = model_path
        self._by_location: dict[str, Data] = {}
        self._by_path: dict[Path, Data] = {}
        self._stored_bytes = self._used_bytes = self._mapped_files = 0
        self.paths: list[Path] = []

    def locate(self, proto: pb.TensorProto, size: int | None = None) -> Data:
        """`size` is the length to assume if the tensor gives none."""
        entries = {entry.key: entry.value for entry in proto.external_data}
        location = entries.get("location", "")
        if location not in self._by_location:
            self._by_location[location] = self._open(location)
        content, file = self._by_location[location]
        try:
            start = int(entries.get("offset", 0))
            length = int(entries.get("length", 0))
        except ValueError:
            raise ModelError("the position of its external data is not a number") from None
        end = start + (length or (len(content) - start if size is None else size))
        if not 0 <= start <= end <= len(content):
            raise ModelError(f"its data lies past the end of {location!r}, which may be truncated")
        self._used_bytes += end - start
        if self._used_bytes > max(FREE_INFLATION, MAX_INFLATION * self._stored_bytes):
            raise ModelError(f"tensors use the data in {location!r} over {MAX_INFLATION} times")
        return Data(content[start:end], file)

    def _open(self, location: str) -> Data:
        try:
            path = self._resolve(location)
            if not path.is_file():
                raise MissingDataError(
                    f"its data file {location!r} is missing from the model's folder"
                )
            if path not in self._by_path:
                self._by_path[path] = self._load(path)
                self._stored_bytes += len(self._by_path[path].content)
                self.paths.append(path)
            return self._by_path[path]
        except (OSError, ValueError, RuntimeError) as error:  # the last is a loop of links
            raise ModelError(f"cannot read its data file {location!r}: {error}") from None

    def _load(self, path: Path) -> Data:
        if path.stat().st_size < _MIN_MAPPED_BYTES or self._mapped_files >= _MAX_MAPPED_FILES:
            return Data(np.frombuffer(path.read_bytes(), np.uint8), None)
        self._mapped_files += 1
        file = MappedFile(path)
        return Data(np.frombuffer(file.data, np.uint8), file)

    def _resolve(self, location: str) -> Path:
        folder, named = self._model_path.parent.resolve(), Path(location)
        if not named.is_absolute() and ".." not in named.parts:
            path = (folder / named).resolve()
            # In Hugging Face's cache, a model and its data are both links into one folder.
            store = self._model_path.resolve().parent
            if path.is_relative_to(folder) or (store.name == "blobs" and path.parent == store):
                return path
        raise ModelError(f"its data file {location!r} is outside the model's folder")
