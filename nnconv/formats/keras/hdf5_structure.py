"""The groups, text attributes and plain datasets of HDF5's original layout, which Keras writes.

That layout has no checksums, and the HDF5 library can loop for ever on a damaged copy. Here every
address is checked and the work is bounded by the file's size. It is also faster than loading h5py.
"""

from __future__ import annotations

import weakref
from math import prod
from struct import Struct, unpack_from
from struct import error as StructError
from typing import NamedTuple

from nnconv.errors import ModelError
from nnconv.formats.keras.members import Member

DAMAGE = (OSError, LookupError, ValueError, TypeError, RuntimeError, OverflowError, StructError)
"""What a damaged file raises, here or in h5py."""

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_UNDEFINED = 2**64 - 1
_READS_OF_EACH_BYTE = 8

_SHAPE, _LINKS, _TYPE, _EXTERNAL, _LAYOUT = 1, 2, 3, 7, 8
_ATTRIBUTE, _CONTINUATION, _SYMBOLS = 12, 16, 17
_IS_SHARED = 2
_INTEGER, _STRING, _OPAQUE, _VARIABLE = 0, 3, 5, 9
_CONTIGUOUS = 1
_SOFT_LINK = 2

_HEADER = Struct("<B7xI4x")
_MESSAGE = Struct("<HHB3x")
_PAIR = Struct("<QQ")
_LOCAL_HEAP = Struct("<4s4xQ8xQ")
_TREE = Struct("<4sxBH")
_SYMBOL = Struct("<QQI20x")
_HEAP_OBJECT = Struct("<H6xQ")
_TEXT_REFERENCE = Struct("<IQI")


def _ieee(size: int, fraction: int) -> bytes:
    """A little-endian float's description, after the byte with its class and version."""
    bits = 8 * size
    exponent = bits - 1 - fraction
    fields = size, 0, bits, fraction, exponent, 0, fraction, 2 ** (exponent - 1) - 1
    return Struct("<BBxIHHBBBBI").pack(0x20, bits - 1, *fields)


_FLOATS = {_ieee(2, 10): "<f2", _ieee(4, 23): "<f4", _ieee(8, 52): "<f8"}


def damaged(what: str, error: Exception) -> ModelError:
    return ModelError(f"cannot read {what}; the file is truncated or damaged ({error})")


class Uncommon(Exception):
    """A valid part of HDF5 that Keras does not write."""


class Span(NamedTuple):
    start: int
    dtype: str
    """As NumPy spells it. Keras stores bfloat16 as two opaque bytes, "|V2"."""
    shape: tuple[int, ...]


class _Object(NamedTuple):
    messages: dict[int, bytes]
    attributes: list[bytes]


class Structure:
    """Objects go by their address."""

    def __init__(self, member: Member) -> None:
        self._member = member
        self._file = member.path.open("rb")
        weakref.finalize(self, self._file.close)
        self._budget = _READS_OF_EACH_BYTE * member.size
        self._objects: dict[int, _Object] = {}
        self._groups: dict[int, dict[bytes, int | None]] = {}
        self._heaps: dict[int, dict[int, bytes]] = {}
        head = self._read(0, min(member.size, 80))
        if not head.startswith(_SIGNATURE) or head[8] > 1 or head[13:15] != b"\x08\x08":
            raise Uncommon
        base, _, end, _, _, self.root = unpack_from("<6Q", head, 24 + 4 * head[8])
        if end - base > member.size:
            raise ValueError(f"it has {member.size} bytes of {end - base}")

    def links(self, address: int) -> dict[bytes, int | None]:
        """The members of a group, with None for a soft link."""
        if address not in self._groups:
            messages = self._object(address).messages
            if _SYMBOLS not in messages:
                raise Uncommon if _LINKS in messages else ValueError("a group is expected")
            self._groups[address] = self._symbols(*_PAIR.unpack_from(messages[_SYMBOLS]))
        return self._groups[address]

    def attribute(self, address: int, name: bytes) -> bytes | list[bytes] | None:
        """A text or a list of texts. Keras stores an empty list as one of floats."""
        for message in self._object(address).attributes:
            version, flags, *sizes = unpack_from("<BBHHH", message)
            at, parts = 8 + (version == 3), []
            for size in sizes:
                parts.append(message[at : at + size])
                at += _padded(size) if version == 1 else size
            self._charge(at)
            if parts[0][:-1] != name:
                continue
            if version > 1 and flags:
                raise Uncommon
            shape = _shape(parts[2])
            if shape is None or len(shape) > 1:
                return None
            texts = [] if shape == (0,) else self._texts(parts[1], message[at:], prod(shape))
            return texts if shape or not texts else texts[0]
        return None

    def dataset(self, address: int, path: str) -> Span:
        messages = self._object(address).messages
        if not messages.keys() >= {_SHAPE, _TYPE, _LAYOUT}:
            raise ValueError("a dataset is expected")
        layout, shape = messages[_LAYOUT], _shape(messages[_SHAPE])
        if layout[0] not in (3, 4, 5) or layout[1] > 3:
            raise ValueError("its layout is unknown")
        dtype = _dtype(messages[_TYPE])
        if layout[1] != _CONTIGUOUS or _EXTERNAL in messages or shape is None or 0 in shape:
            raise Uncommon
        start, size = _PAIR.unpack_from(layout, 2)
        if start == _UNDEFINED:
            raise ModelError(f"weight {path!r} has no data")
        if size != prod(shape) * int(dtype[2:]) or start + size > self._member.size:
            raise ValueError(f"{size} bytes at {start} cannot hold the shape {list(shape)}")
        return Span(start, dtype, shape)

    def _read(self, address: int, size: int) -> bytes:
        if address + size > self._member.size:
            raise ValueError("an address lies past its end")
        self._charge(size)
        self._file.seek(self._member.start + address)
        return self._file.read(size)

    def _charge(self, size: int) -> None:
        self._budget -= size
        if self._budget < 0:
            raise ValueError("its parts overlap")

    def _object(self, address: int) -> _Object:
        if address in self._objects:
            return self._objects[address]
        head = self._read(address, _HEADER.size)
        version, size = _HEADER.unpack(head)
        if version != 1:
            raise Uncommon if head.startswith(b"OHDR") else ValueError("an object is expected")
        found, blocks, seen = _Object({}, []), [(address + _HEADER.size, size)], set[int]()
        for block in blocks:
            _visit(seen, block[0])
            data, at = self._read(*block), 0
            while at + _MESSAGE.size <= len(data):
                kind, size, flags = _MESSAGE.unpack_from(data, at)
                at += _MESSAGE.size + size
                if flags & _IS_SHARED:
                    raise Uncommon
                if kind == _ATTRIBUTE:
                    found.attributes.append(data[at - size : at])
                elif kind == _CONTINUATION:
                    blocks.append(_PAIR.unpack(data[at - size : at]))
                else:
                    found.messages[kind] = data[at - size : at]
            if at > len(data):
                raise ValueError("a message runs past its object")
        self._objects[address] = found
        return found

    def _symbols(self, tree: int, heap: int) -> dict[bytes, int | None]:
        signature, size, start = _LOCAL_HEAP.unpack(self._read(heap, _LOCAL_HEAP.size))
        _expect(signature, b"HEAP")
        names, links = self._read(start, size), {}
        nodes, seen = [tree], set[int]()
        for node in nodes:
            _visit(seen, node)
            signature, _, count = _TREE.unpack(self._read(node, _TREE.size))
            if signature == b"TREE":  # two siblings, then a key before each child
                entries = self._read(node + _TREE.size + _PAIR.size, count * _PAIR.size)
                nodes += [child for _, child in _PAIR.iter_unpack(entries)]
                continue
            _expect(signature, b"SNOD")
            entries = self._read(node + _TREE.size, count * _SYMBOL.size)
            for at, address, kind in _SYMBOL.iter_unpack(entries):
                name = names[at : names.index(0, at)]
                self._charge(len(name))
                links[name] = None if kind == _SOFT_LINK else address
        return links

    def _texts(self, stored: bytes, data: bytes, count: int) -> list[bytes] | None:
        kind, form, size = stored[0] & 15, stored[1] & 15, unpack_from("<I", stored, 4)[0]
        if kind != _STRING and (kind, form, size) != (_VARIABLE, 1, _TEXT_REFERENCE.size):
            return None
        if not 0 < count * size <= len(data):
            raise ValueError("an attribute is too short")
        texts = [data[at : at + size] for at in range(0, count * size, size)]
        if kind == _VARIABLE:
            texts = [self._heap_text(*_TEXT_REFERENCE.unpack(text)) for text in texts]
        elif form == 2:
            texts = [text.rstrip(b" ") for text in texts]
        self._charge(count * size + sum(map(len, texts)) * (kind == _VARIABLE))
        return [text.partition(b"\0")[0] for text in texts]

    def _heap_text(self, length: int, address: int, index: int) -> bytes:
        if not length:
            return b""
        if address not in self._heaps:
            signature, size = unpack_from("<4s4xQ", self._read(address, 16))
            _expect(signature, b"GCOL")
            data, at, objects = self._read(address, size), 16, {}
            while at + _HEAP_OBJECT.size <= len(data):
                number, size = _HEAP_OBJECT.unpack_from(data, at)
                if not number:  # the free space
                    break
                at += _HEAP_OBJECT.size
                objects[number] = data[at : at + size]
                at += _padded(size)
            self._heaps[address] = objects
        if len(text := self._heaps[address].get(index, b"")) != length:
            raise ValueError("a text is missing")
        return text


def _padded(size: int) -> int:
    return size + 7 & ~7


def _visit(seen: set[int], address: int) -> None:
    if address in seen:
        raise ValueError("its parts form a loop")
    seen.add(address)


def _expect(found: bytes, signature: bytes) -> None:
    if found != signature:
        raise ValueError(f"a {signature.decode()} block is expected")


def _shape(message: bytes) -> tuple[int, ...] | None:
    """None for HDF5's null shape."""
    version, rank, _, kind = message[:4]
    if version not in (1, 2) or rank > 32:
        raise ValueError("a shape is expected")
    if version == 2 and kind == 2:
        return None
    return unpack_from(f"<{rank}Q", message, 8 if version == 1 else 4)


def _dtype(message: bytes) -> str:
    if dtype := _FLOATS.get(message[1:20]):
        return dtype
    kind, bits, size = message[0] & 15, message[1], unpack_from("<I", message, 4)[0]
    if kind == _OPAQUE and size == 2:
        return "|V2"
    is_whole = kind == _INTEGER and size in (1, 2, 4, 8) and bits in (0, 8)
    if is_whole and unpack_from("<HH", message, 8) == (0, 8 * size):
        return f"<{'i' if bits else 'u'}{size}"
    raise Uncommon
