"""Reads a marshalled function. CPython's own reader trusts its input, and knows one version."""

from __future__ import annotations

import struct
from contextlib import suppress
from typing import Any, NamedTuple

from nnconv.errors import UnsupportedError
from nnconv.limits import MAX_LAMBDA_BYTES, MAX_NESTING


class Layout(NamedTuple):
    """The fields of a code object, from one Python version until the next layout."""

    since: tuple[int, int]
    numbers: str
    objects: str
    line_tables: int = 1


_SEPARATE_NAMES = "bytecode constants names locals free cells file name"
_LAYOUTS = (
    Layout((2, 7), "positional - - flags", _SEPARATE_NAMES),
    Layout((3, 4), "positional keyword_only - - flags", _SEPARATE_NAMES),
    Layout((3, 8), "positional - keyword_only - - flags", _SEPARATE_NAMES),
    Layout(
        (3, 11),
        "positional - keyword_only - flags",
        "bytecode constants names locals kinds file name path",
        line_tables=2,
    ),
)
_SINGLETONS = {"N": None, "T": True, "F": False, ".": ...}
_NUMBERS = {"i": "<i", "I": "<q", "g": "<d"}
_IS_FREE = 0x80
_IS_SHARED = 0x80
_UNFINISHED = object()


class Code(NamedTuple):
    layout: tuple[int, int]
    positional: int
    keyword_only: int
    flags: int
    bytecode: bytes
    constants: tuple[Any, ...]
    names: tuple[str, ...]
    locals: tuple[str, ...]
    free: tuple[str, ...]
    """The variables that the closure fills."""
    cells: tuple[str, ...]
    """What an instruction that reads a cell counts in."""
    handles_exceptions: bool
    file: str
    name: str


def read_code(data: bytes, meaningful: set[int] | None = None) -> Code:
    """`meaningful` collects the places of the numbers and instructions, even if they are wrong."""
    if len(data) > MAX_LAMBDA_BYTES:
        raise UnsupportedError(f"its function is longer than {MAX_LAMBDA_BYTES} bytes")
    for layout in _LAYOUTS:
        reader = _Reader(data, layout, set() if meaningful is None else meaningful)
        with suppress(ValueError):
            code = reader.read(0)
            if isinstance(code, Code) and reader.at == len(data):
                return code
    raise UnsupportedError("its function is damaged, or not from Python 2.7 or 3.4 to 3.14")


class _Reader:
    """Raises ValueError where the bytes do not fit the layout."""

    def __init__(self, data: bytes, layout: Layout, meaningful: set[int]) -> None:
        self.data = data
        self.layout = layout
        self.meaningful = meaningful
        self.at = 0
        self.shared: list[Any] = []

    def take(self, count: int) -> bytes:
        if not 0 <= count <= len(self.data) - self.at:
            raise ValueError
        self.at += count
        return self.data[self.at - count : self.at]

    def number(self, form: str = "<i") -> Any:
        start, data = self.at, self.take(struct.calcsize(form))
        self.meaningful.update(range(start, self.at))
        return struct.unpack(form, data)[0]

    def read(self, depth: int) -> Any:
        if depth > MAX_NESTING:
            raise ValueError
        tag = self.number("B")
        kind, place = chr(tag & ~_IS_SHARED), len(self.shared)
        is_shared = tag & _IS_SHARED or (kind == "t" and self.layout.since < (3, 0))
        if is_shared:
            self.shared.append(_UNFINISHED)
        item = self._item(kind, depth + 1)
        if is_shared:
            self.shared[place] = item
        return item

    def _item(self, kind: str, depth: int) -> Any:
        if kind in _SINGLETONS:
            return _SINGLETONS[kind]
        if kind in _NUMBERS:
            return self.number(_NUMBERS[kind])
        if kind == "l":
            count = self.number()
            if abs(count) > 64:
                raise ValueError
            size = sum(self.number("<H") << 15 * place for place in range(abs(count)))
            return -size if count < 0 else size
        if kind == "y":
            return complex(self.number("<d"), self.number("<d"))
        if kind in "stuaAzZ":
            text = self.take(self.number("B" if kind in "zZ" else "<I"))
            if self.layout.since < (3, 0):
                return text.decode("latin-1")
            return text if kind == "s" else text.decode("utf-8", "surrogatepass")
        if kind in "()>":
            count = self.number("B" if kind == ")" else "<I")
            return tuple([self.read(depth) for _ in range(count)])
        if kind == ":":
            return slice(self.read(depth), self.read(depth), self.read(depth))
        if kind in "rR":
            place = self.number("<I")
            if place < len(self.shared) and self.shared[place] is not _UNFINISHED:
                return self.shared[place]
        if kind == "c":
            return self._code(depth)
        raise ValueError

    def _code(self, depth: int) -> Code:
        layout = self.layout
        fields = {name: self.number("<I") for name in layout.numbers.split()}
        for name in layout.objects.split():
            start, fields[name] = self.at, self.read(depth)
            if name == "bytecode":
                self.meaningful.update(range(start, self.at))
        self.take(4)  # the first line
        tables = [self.read(depth) for _ in range(layout.line_tables)]
        bytecode, constants = fields["bytecode"], fields["constants"]
        if layout.since < (3, 0) and isinstance(bytecode, str):
            bytecode = bytecode.encode("latin-1")
        kinds = fields.get("kinds", b"")
        if (type(bytecode), type(constants), type(kinds)) != (bytes, tuple, bytes):
            raise ValueError
        variables = cells = _names(fields["locals"])
        free = tuple([name for name, kind in zip(variables, kinds) if kind & _IS_FREE])
        if "free" in fields:
            free = _names(fields["free"])
            cells = _names(fields["cells"]) + free
        counts = fields["positional"], fields.get("keyword_only", 0), fields["flags"]
        names = _names(fields["names"])
        return Code(
            layout.since,
            *counts,
            bytecode,
            constants,
            names,
            variables,
            free,
            cells,
            any(tables[1:]),
            str(fields["file"]),
            str(fields["name"]),
        )


def _names(item: Any) -> tuple[str, ...]:
    if type(item) is not tuple or not all(type(name) is str for name in item):
        raise ValueError
    return item
