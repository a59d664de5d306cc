"""Finds and opens a model's three files."""

from __future__ import annotations

import json
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from nnconv.errors import ModelError
from nnconv.formats.espresso.file.compression import MAGIC, unpacked
from nnconv.limits import MAX_DESCRIPTION_BYTES, MAX_NODES
from nnconv.tensor import MappedFile, Strided


def find_net(source: Path) -> Path:
    if not source.is_dir():
        return source
    nets = sorted(path for path in source.iterdir() if path.name.lower().endswith(".espresso.net"))
    if len(nets) != 1:
        listed = ", ".join(net.name for net in nets)
        raise ModelError(f"this folder holds several networks; name one of {listed}")
    return nets[0]


def companion(net: Path, name: str) -> Path:
    """A file beside the net. The net chooses the name, so it may not lead elsewhere."""
    if Path(name).name != name or "\0" in name or name == "..":
        raise ModelError(f"its companion file {name!r} is outside the model's folder")
    if not (path := net.with_name(name)).is_file():
        raise ModelError(f"its companion file {name!r} is missing")
    return path


def read_json(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_DESCRIPTION_BYTES:
        raise ModelError(f"{path.name} is larger than the limit of {MAX_DESCRIPTION_BYTES:,} bytes")
    data = path.read_bytes()
    try:
        data = unpacked(data) if data.startswith(MAGIC) else data
        if data.count(b'"bottom"') > MAX_NODES:  # parsing so many would take seconds
            raise ModelError(f"it has more layers than the limit of {MAX_NODES:,}")
        parsed = json.loads(data.decode("utf-8-sig"))
        if b"\\u" in data:  # an escape can stand for half a character, which no target can hold
            json.dumps(parsed, ensure_ascii=False).encode()
    except RecursionError:
        raise ModelError(f"{path.name} is nested too deeply") from None
    except ValueError as error:
        raise ModelError(f"{path.name} is truncated or damaged ({error})") from None
    if not isinstance(parsed, dict):
        raise ModelError(f"{path.name} is not an Espresso file")
    return parsed


class Blobs:
    """The weights file: untyped runs of bytes, by number."""

    def __init__(self, path: Path) -> None:
        self._spans: dict[int, tuple[int, int]] = {}
        try:
            self._file = MappedFile(path)
            (count,) = self._file.array(0, np.dtype("<u8"), [1]).tolist()
            table = self._file.array(8, np.dtype("<u8"), [count, 2]).tolist()
        except (ModelError, ValueError):
            raise ModelError(
                f"the table of blobs in {path.name} runs past the file's end"
            ) from None
        at = 8 + 16 * count
        for number, length in table:
            self._spans[number], at = (at, length), at + length
        if at > len(self._file.data):
            raise ModelError(f"{path.name} is shorter than its table says; it may be truncated")

    def read(self, number: Any, dtype: str, shape: tuple[int, ...]) -> Strided:
        """The leading elements of a blob, which may be longer than its tensor."""
        if not isinstance(number, int) or number not in self._spans:
            raise ModelError(f"blob {number!r} is not in the weights file")
        if not all(type(size) is int and size > 0 for size in shape):
            raise ModelError(f"the shape {list(shape)} of blob {number} is impossible")
        start, length = self._spans[number]
        if (needed := prod(shape) * np.dtype(dtype).itemsize) > length:
            raise ModelError(f"blob {number} has {length} bytes, but {list(shape)} needs {needed}")
        return Strided(self._file.array(start, np.dtype(dtype), shape), self._file)
