"""Spells free sizes in ncnn's shape expressions, which read the sizes of other blobs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import reduce

from nnconv.errors import UnsupportedError
from nnconv.ir import Size, Value
from nnconv.ir.sizes import Atom, Expr, FreeSizeError, of_atom

AXIS_LETTERS = {1: "w", 2: "hw", 3: "chw", 4: "cdhw"}
_MAX_BLOBS = 10
_MAX_LENGTH = 250


class Expressions:
    """`blobs` starts with a layer's own input and grows by those that the expressions read."""

    def __init__(self, blob: Value, holders: Mapping[Size, Value]) -> None:
        self.blobs = [blob]
        self._holders = holders

    def spell(self, sizes: Iterable[Size]) -> str:
        text = ",".join(map(self._size, sizes))
        if "," not in text:  # old runtimes would read on past its closing quote
            text = f"+({text},0)"
        if len(text) > _MAX_LENGTH or len(self.blobs) > _MAX_BLOBS:
            raise UnsupportedError("its shape is too involved for ncnn; give --input-shape")
        return text

    def _size(self, size: Size) -> str:
        if not isinstance(size, Expr):
            return str(size)
        blob = next((blob for blob in self.blobs if size in blob.shape), self._holders.get(size))
        if blob is not None:
            if blob not in self.blobs:
                self.blobs.append(blob)
            return f"{self.blobs.index(blob)}{AXIS_LETTERS[blob.rank][blob.shape.index(size)]}"
        if size.atom is not None:
            return self._atom(size.atom)
        terms = [
            _chain("*", [self._size(of_atom(atom)) for atom in factors] + [str(k)] * (k != 1))
            for factors, k in size.ordered_terms()
        ]
        return _chain("+", terms)

    def _atom(self, atom: Atom) -> str:
        if not atom.args:
            raise FreeSizeError(f"ncnn cannot work out the size {atom}", of_atom(atom))
        operands = [self._size(arg) for arg in atom.args]
        if atom.kind == "//" and isinstance(atom.args[1], Expr):
            operands[1] = f"max({operands[1]},1)"  # old runtimes try it on empty blobs as they load
        return _chain(atom.kind, operands)


def _chain(operator: str, operands: list[str]) -> str:
    return reduce(lambda a, b: f"{operator}({a},{b})", operands or ["1"])
