"""Cuts large tensors' data out of a model's bytes, so that protobuf parses only the rest."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from nnconv.errors import ModelError
from nnconv.tensor import MappedFile

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5
_SMALL_BYTES = 2**10
_MAX_NUMBER_BYTES = 10
_MAX_TENSOR_FIELDS = 2**8
_RELEASE_BYTES = 2**22


class FieldNumbers:
    """Field numbers in onnx.proto."""

    GRAPH = 7  # of a model
    NODE, INITIALIZER, SPARSE_INITIALIZER = 1, 5, 15  # of a graph
    OP_TYPE, ATTRIBUTE, DOMAIN = 4, 5, 7  # of a node
    TENSOR = 5  # of an attribute
    FLOAT_DATA, RAW_DATA = 4, 9  # of a tensor


class DataSpan(NamedTuple):
    start: int
    end: int
    is_float_data: bool = False


class Field(NamedTuple):
    """Where a field's tag starts, and where its content lies."""

    number: int
    tag_start: int
    start: int
    end: int


class Skeleton(NamedTuple):
    """A model's bytes without the data that the spans locate in the file."""

    message: bytes
    initializers: dict[int, DataSpan]
    constants: dict[int, DataSpan]
    """By position among the main graph's initializers, and among its nodes."""


def header(number: int, length: int) -> bytes:
    """What comes before a field of bytes."""
    encoded = bytearray([number << 3 | _BYTES])
    while length >= 0x80:
        encoded.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*encoded, length])


def skeleton_of(file: MappedFile) -> Skeleton:
    cutter = _Cutter(file)
    try:
        message = cutter.model()
    except IndexError:
        raise _damaged() from None
    file.release()
    return Skeleton(message, cutter.initializers, cutter.constants)


def _damaged() -> ModelError:
    return ModelError("the ONNX file is truncated or damaged")


class _Cutter:
    def __init__(self, file: MappedFile) -> None:
        self.file = file
        self.data = file.data
        self.initializers: dict[int, DataSpan] = {}
        self.constants: dict[int, DataSpan] = {}
        self.counts = {FieldNumbers.NODE: 0, FieldNumbers.INITIALIZER: 0}
        self.released = 0

    def model(self) -> bytes:
        whole = Field(0, 0, 0, len(self.data))
        graphs = [field for field in self._fields(whole) if field.number == FieldNumbers.GRAPH]
        return self._with(
            whole, [(graph, self._with(graph, self._cuts(graph))) for graph in graphs]
        )

    def _cuts(self, graph: Field) -> Iterator[tuple[Field, bytes]]:
        """Each large node or weight, and what is left of it without its data."""
        for field in self._fields(graph):
            if field.number not in self.counts:
                continue
            index = self.counts[field.number]
            self.counts[field.number] += 1
            if field.end - field.start < _SMALL_BYTES:
                continue
            is_node = field.number == FieldNumbers.NODE
            if cut := self._constant(field) if is_node else self._tensor(field):
                rest, (self.constants if is_node else self.initializers)[index] = cut
                yield field, rest
            if field.end - self.released > _RELEASE_BYTES:
                self.file.release()
                self.released = field.end

    def _tensor(self, tensor: Field) -> tuple[bytes, DataSpan] | None:
        """Data in several fields, or in one field for each element, is left to protobuf."""
        fields = list(islice(self._fields(tensor, with_numbers=True), _MAX_TENSOR_FIELDS))
        found = [
            field
            for field in fields
            if field.number in (FieldNumbers.RAW_DATA, FieldNumbers.FLOAT_DATA)
        ]
        if (
            len(found) != 1
            or len(fields) == _MAX_TENSOR_FIELDS
            or found[0].end - found[0].start <= _MAX_NUMBER_BYTES
        ):
            return None
        (data,) = found
        span = DataSpan(data.start, data.end, data.number == FieldNumbers.FLOAT_DATA)
        return self._with(tensor, [(data, None)]), span

    def _constant(self, node: Field) -> tuple[bytes, DataSpan] | None:
        fields = list(self._fields(node))
        kinds = [self.data[f.start : f.end] for f in fields if f.number == FieldNumbers.OP_TYPE]
        attributes = [field for field in fields if field.number == FieldNumbers.ATTRIBUTE]
        is_foreign = any(
            f.number == FieldNumbers.DOMAIN and self.data[f.start : f.end] not in (b"", b"ai.onnx")
            for f in fields
        )
        if kinds != [b"Constant"] or is_foreign or len(attributes) != 1:
            return None
        tensors = [
            field for field in self._fields(attributes[0]) if field.number == FieldNumbers.TENSOR
        ]
        if len(tensors) != 1 or not (cut := self._tensor(tensors[0])):
            return None
        attribute = self._with(attributes[0], [(tensors[0], cut[0])])
        return self._with(node, [(attributes[0], attribute)]), cut[1]

    def _with(self, message: Field, changes: Iterable[tuple[Field, bytes | None]]) -> bytes:
        """A message's bytes with some fields replaced or, given None, left out."""
        parts, kept_from = [], message.start
        for field, new in changes:
            parts.append(self.data[kept_from : field.tag_start])
            parts += [] if new is None else [header(field.number, len(new)), new]
            kept_from = field.end
        return b"".join([*parts, self.data[kept_from : message.end]])

    def _fields(self, message: Field, with_numbers: bool = False) -> Iterator[Field]:
        at = message.start
        while at < message.end:
            tag, start = self._varint(at)
            kind = tag & 7
            if kind == _BYTES:
                length, start = self._varint(start)
                end = start + length
            elif kind == _VARINT:
                end = self._varint(start)[1]
            elif kind in (_FIXED32, _FIXED64):
                end = start + (4 if kind == _FIXED32 else 8)
            else:
                raise _damaged()
            if end > message.end or tag < 8:
                raise _damaged()
            if kind == _BYTES or with_numbers:
                yield Field(tag >> 3, at, start, end)
            at = end

    def _varint(self, at: int) -> tuple[int, int]:
        if (number := self.data[at]) < 0x80:
            return number, at + 1
        number = 0
        for shift in range(0, 70, 7):
            byte = self.data[at]
            at += 1
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return number, at
        raise _damaged()
