"""The bytes of a .nn file, both ways."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from math import prod
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.barracuda.file.codes import ACTIVATIONS, LAYERS
from nnconv.ir import FLOAT32
from nnconv.limits import MAX_NODES
from nnconv.tensor import Chunk, MappedFile, Stored, Strided, Tensor

Item = TypeVar("Item")
Ints = tuple[int, ...]

VERSIONS = range(16, 21)
FLOAT16 = np.dtype(np.float16)
_LAYER_NAMES = {code: name for name, code in LAYERS.items()}
_ACTIVATION_NAMES = {code: name for name, code in ACTIVATIONS.items()}


class Fields(NamedTuple):
    """Every layer has the same fields, and gives them its own meaning."""

    activation: str = "None"
    pad: Ints = ()
    stride: Ints = ()
    pool: Ints = ()
    axis: int = -1
    alpha: float = 1.0
    beta: float = 0.0


class LayerRecord(NamedTuple):
    name: str
    kind: str
    fields: Fields
    inputs: Sequence[str]
    datasets: Sequence[tuple[str, Tensor]]


class Memory(NamedTuple):
    shape: Ints
    input: str
    output: str


class ModelRecord(NamedTuple):
    version: int
    inputs: Sequence[tuple[str, Ints]]
    outputs: Sequence[str]
    memories: Sequence[Memory]
    layers: Sequence[LayerRecord]
    metadata: dict[str, str]


class _Cursor:
    def __init__(self, file: MappedFile) -> None:
        self.data = file.data
        self.at = 0

    def unpack(self, form: str) -> tuple[Any, ...]:
        start, self.at = self.at, self.at + struct.calcsize(form)
        if self.at > len(self.data):
            raise ModelError(f"the file ends inside a field at byte {start}; it may be truncated")
        return struct.unpack_from(form, self.data, start)

    def count(self) -> int:
        (count,) = self.unpack("<i")
        if not 0 <= count <= len(self.data) - self.at:
            raise ModelError(
                f"the count {count} at byte {self.at - 4} runs past the end of the file"
            )
        return count

    def many(self, read: Callable[[], Item]) -> list[Item]:
        if (count := self.count()) > MAX_NODES:
            raise ModelError(f"it lists {count:,} layers or names; the limit is {MAX_NODES:,}")
        return [read() for _ in range(count)]

    def ints(self) -> Ints:
        return self.unpack(f"<{self.count()}i")

    def text(self) -> str:
        """The count is of UTF-16 units, but the characters are stored as UTF-8."""
        start, count = self.at, self.count()
        longest = self.data[self.at : self.at + 3 * count].decode(errors="surrogateescape")
        try:
            units = longest.encode("utf-16-le", "surrogatepass")[: 2 * count]
            text = units.decode("utf-16-le")
        except UnicodeError:
            raise ModelError(f"the name at byte {start} is not UTF-8") from None
        self.unpack(f"{len(text.encode()) + count - len(units) // 2}x")
        return text


class _DatasetEntry(NamedTuple):
    name: str
    shape: Ints
    offset: int
    itemsize: int
    length: int


def parse(file: MappedFile) -> ModelRecord:
    read = _Cursor(file)
    (version,) = read.unpack("<q")
    if version not in VERSIONS:
        raise UnsupportedError(
            f"it has version {version} of Barracuda's format, and nnconv reads versions 16 to 20"
        )
    inputs = read.many(lambda: (read.text(), read.ints()))
    outputs = read.many(read.text)
    memories = read.many(lambda: Memory(read.ints(), read.text(), read.text()))
    layers = read.many(lambda: _parse_layer(read))
    (stored,) = read.unpack("<i") if version >= 20 else (0,)
    if stored not in (0, 1):
        raise ModelError(f"its weight type {stored} is unknown")
    dtype = FLOAT16 if stored else FLOAT32
    start = read.at + (16 - read.at % 16 if version >= 19 else 0)
    total = sum(max(entry.length, 0) for _, entries in layers for entry in entries)

    def tensor(layer: LayerRecord, entry: _DatasetEntry) -> Tensor:
        name, shape, offset, itemsize, length = entry
        try:
            if len(shape) > 8 or min(shape, default=0) < 0:
                raise ModelError(f"{list(shape[:9])} is not a shape")
            # The old scripts stored the halves of Dense layers in pairs, and counted the pairs.
            is_old_half = (version, layer.kind, itemsize) == (16, "Dense", 2)
            is_paired = is_old_half and length == (prod(shape) + 1) // 2
            if length < prod(shape) and not is_paired:
                raise ModelError(f"it has {length} values for the shape {list(shape)}")
            if not 0 <= offset <= total - length:
                raise ModelError(f"its offset {offset} puts it outside the file's {total} weights")
            own = FLOAT16 if is_paired else dtype
            return Strided(file.array(start + offset * dtype.itemsize, own, shape), file, FLOAT32)
        except (ModelError, ValueError) as error:
            raise ModelError(f"dataset {name!r} of layer {layer.name!r}: {error}") from None

    filled = [
        layer._replace(datasets=[(entry.name, tensor(layer, entry)) for entry in entries])
        for layer, entries in layers
    ]
    read.at = start + total * dtype.itemsize
    return ModelRecord(version, inputs, outputs, memories, filled, _parse_trailer(read, version))


def _parse_layer(read: _Cursor) -> tuple[LayerRecord, list[_DatasetEntry]]:
    name = read.text()
    kind, activation = read.unpack("<ii")
    _, _, pad, stride, pool = (read.ints() for _ in range(5))
    applied = _ACTIVATION_NAMES.get(activation, f"number {activation}")
    fields = Fields(applied, pad, stride, pool, *read.unpack("<iff"))
    read.ints()
    layer = LayerRecord(
        name, _LAYER_NAMES.get(kind, f"number {kind}"), fields, read.many(read.text), ()
    )
    return layer, read.many(lambda: _DatasetEntry(read.text(), read.ints(), *read.unpack("<qii")))


def _parse_trailer(read: _Cursor, version: int) -> dict[str, str]:
    """As in Barracuda's loader, the file may end anywhere after the weights."""
    metadata = {}
    with suppress(ModelError):
        for key in ("source", "source_version", "producer"):
            metadata[key] = read.text()
        read.many(lambda: (read.text(), read.text()))  # the importer's warnings
        if version >= 18:
            metadata.update(read.many(lambda: (read.text(), read.text())))
    return metadata


def _many(items: Iterable[bytes]) -> bytes:
    listed = list(items)
    return struct.pack("<i", len(listed)) + b"".join(listed)


def _ints(numbers: Sequence[int]) -> bytes:
    return struct.pack(f"<i{len(numbers)}i", len(numbers), *numbers)


def _text(text: str) -> bytes:
    return struct.pack("<i", len(text)) + text.encode("ascii")


def encode(model: ModelRecord) -> list[Chunk]:
    """Version 20 stores halves and version 16 float32."""
    dtype = FLOAT16 if model.version == 20 else FLOAT32
    offset, layers = 0, []
    for name, kind, fields, inputs, datasets in model.layers:
        entries = []
        for key, tensor in datasets:
            place = struct.pack("<qii", offset, dtype.itemsize, tensor.size)
            entries.append(_text(key) + _ints(tensor.shape) + place)
            offset += tensor.size
        parts = [_text(name), struct.pack("<ii", LAYERS[kind], ACTIVATIONS[fields.activation])]
        parts += map(_ints, [(), (), fields.pad, fields.stride, fields.pool])
        parts += [struct.pack("<iff", fields.axis, fields.alpha, fields.beta), _ints(())]
        layers.append(b"".join([*parts, _many(map(_text, inputs)), _many(entries)]))
    head = b"".join(
        [
            struct.pack("<q", model.version),
            _many(_text(name) + _ints(shape) for name, shape in model.inputs),
            _many(map(_text, model.outputs)),
            _many(_ints(m.shape) + _text(m.input) + _text(m.output) for m in model.memories),
            _many(layers),
        ]
    )
    if model.version == 20:
        head += struct.pack("<i", 1)
        head += bytes(16 - len(head) % 16)
    return [
        head,
        *[Stored(tensor, dtype) for layer in model.layers for _, tensor in layer.datasets],
    ]
