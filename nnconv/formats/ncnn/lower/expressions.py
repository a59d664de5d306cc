"""Writes free sizes as ncnn's shape expressions, which read the sizes of other blobs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import reduce

from nnconv.errors import UnsupportedError
from nnconv.formats.ncnn.file.vocabulary import AXIS_LETTERS
from nnconv.ir import Size, Value
from nnconv.sizes import Atom, Expr, FreeSizeError, at_most, of_atom

_MAX_BLOBS = 10
_MAX_LENGTH = 250


def with_comma(text: str) -> str:
    """Old runtimes read on past the closing quote of an expression that has none."""
    return text if "," in text else f"+({text},0)"


class Expressions:
    """`blobs` starts with a layer's own input and grows by those that the expressions read."""

    def __init__(self, blob: Value, holders: Mapping[Size, Value]) -> None:
        self.blobs = [blob]
        self._holders = holders

    def write(self, sizes: Iterable[Size]) -> str:
        text = with_comma(",".join(map(self._size, sizes)))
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
        if size.atom is not None and not size.atom.args and size + 1 in self._holders:
            return f"-({self._size(size + 1)},1)"  # no blob can hold a size that may be 0
        if size.atom is not None:
            return self._atom(size.atom)
        terms = []
        for atoms, k in size.ordered_terms():
            factors = [self._size(of_atom(atom)) for atom in atoms]
            terms.append(_chain("*", factors if k == 1 else [*factors, str(k)]))
        return _chain("+", terms)

    def _atom(self, atom: Atom) -> str:
        if not atom.args:
            raise FreeSizeError(f"ncnn cannot work out the size {atom}", of_atom(atom))
        operands = [self._size(arg) for arg in atom.args]
        if atom.kind != "//":
            return _chain(atom.kind, operands)
        top, bottom = operands
        if isinstance(atom.args[1], Expr):
            bottom = f"max({bottom},1)"  # old runtimes try it on empty blobs as they load
        if not at_most(0, atom.args[0]):  # ncnn rounds towards 0
            top = f"+({top},*(max(min({top},0),-1),-({bottom},1)))"
        return f"//({top},{bottom})"


def _chain(operator: str, operands: list[str]) -> str:
    return reduce(lambda a, b: f"{operator}({a},{b})", operands or ["1"])
