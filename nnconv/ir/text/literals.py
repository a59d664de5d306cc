"""Attributes, types, sizes and constants as text."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from nnconv.errors import NnconvError, printable
from nnconv.ir.op import Op
from nnconv.ir.text.notation import (
    DTYPES,
    Absent,
    Call,
    Notation,
    Random,
    is_plain_name,
    usual_attributes,
)
from nnconv.ir.text.weights import WeightsFile
from nnconv.ir.types import FLOAT32, DType, Type
from nnconv.sizes import Atom, Expr
from nnconv.tensor import Strided, Tensor
from nnconv.tensor.lazy import Joined

MAX_INLINE_ELEMENTS = 16
OFFSET = "\0"
"""Stands on both sides of a weight's number until its offset is known. No literal holds it."""

_BRIEF_DIGITS = 4
_MAX_SHOWN_LENGTH = 120


class Literals:
    def __init__(self, notation: Notation, brief: bool, has_file: bool) -> None:
        self.notation = notation
        self.brief = brief
        self.has_file = has_file
        self.weights = WeightsFile()
        self.fault: str | None = None
        """The first reason why the text does not hold the whole graph."""
        self.declares_sizes = False
        """Whether a port is being written, where a free size may appear for the first time."""
        self.rank = 0
        """Of the first operand of the node that is being written."""
        self._free: set[str] = set()
        self._unknown: dict[Atom, int] = {}

    def lacks(self, reason: str) -> None:
        self.fault = self.fault or reason

    def call(self, name: str, /, *arguments: Any, **keywords: Any) -> str:
        return f"{name}({', '.join([*map(self.text, arguments), *self.keywords(keywords)])})"

    def keywords(self, given: Mapping[str, Any]) -> list[str]:
        return [f"{printable(key)}={self.text(value)}" for key, value in given.items()]

    def attributes(self, op: Op, attrs: Mapping[str, Any]) -> list[str]:
        usual = usual_attributes(op, self.rank)
        unusual = [key for key in attrs if key not in usual or usual[key] != attrs[key]]
        return self.keywords({key: attrs[key] for key in sorted(unusual)})

    def shown(self, thing: Any) -> str:
        """For the eye alone."""
        text = printable(repr(thing))
        return text if len(text) <= _MAX_SHOWN_LENGTH else text[:_MAX_SHOWN_LENGTH] + "..."

    def text(self, thing: Any) -> str:
        if thing is None or type(thing) in (bool, int, float, str, bytes):
            return repr(thing)
        if call := self._call_for(thing):
            return self.call(call.name, *call.arguments, **call.keywords)
        if isinstance(thing, np.generic):
            return self.text(thing.item())
        if isinstance(thing, np.dtype):
            return self.dtype(thing)
        if isinstance(thing, Expr):
            return self._formula(thing)
        if isinstance(thing, Type):
            return self.type(thing)
        if isinstance(thing, Tensor):
            return self._briefly(thing) if self.brief else self._tensor(thing)
        if isinstance(thing, Mapping):
            pairs = (f"{self.text(key)}: {self.text(value)}" for key, value in thing.items())
            return f"{{{', '.join(pairs)}}}"
        if type(thing) is list:
            return f"[{self._items(thing)}]"
        if type(thing) is tuple:
            return f"({self._items(thing)},)" if len(thing) == 1 else f"({self._items(thing)})"
        if isinstance(getattr(thing, "op", None), Op) and isinstance(thing, tuple):
            op, attrs = thing
            return f"{op.name}({', '.join(self.attributes(op, attrs))})"
        self.lacks(f"it holds a {type(thing).__name__}, which has no form as text")
        return self.shown(thing)

    def _call_for(self, thing: Any) -> Call | None:
        if isinstance(thing, Call):
            return thing
        if hasattr(thing, "as_call"):
            try:
                return Call(*thing.as_call())
            except NnconvError:
                return None
        return None if self.brief else self.notation.call_for(thing)

    def _items(self, things: Iterable[Any]) -> str:
        return ", ".join(map(self.text, things))

    def dtype(self, dtype: DType) -> str:
        if dtype.name not in DTYPES:
            self.lacks(f"it holds a tensor of {dtype}")
        return dtype.name if dtype.isnative else f"swapped({dtype.name})"

    def type(self, type: Type) -> str:
        sizes = "..." if type.shape is None else self._items(type.shape) or "()"
        return f"{'Any' if type.dtype is None else self.text(type.dtype)}[{sizes}]"

    def _formula(self, size: Expr) -> str:
        terms = []
        for factors, coefficient in size.ordered_terms():
            parts = [*map(self._atom, factors)]
            if coefficient != 1 or not parts:
                parts.insert(0, str(coefficient))
            terms.append("*".join(parts))
        return terms[0] + "".join(
            f" - {term[1:]}" if term.startswith("-") else f" + {term}" for term in terms[1:]
        )

    def _atom(self, atom: Atom) -> str:
        if atom.kind == "//":
            top, bottom = (
                f"({self.text(size)})"
                if isinstance(size, Expr) and not size.atom
                else self.text(size)
                for size in atom.args
            )
            return f"({top}//{bottom})"
        if atom.args:
            return self.call(atom.kind, *atom.args)
        if atom.kind == "unknown":
            number = self._unknown.setdefault(atom, len(self._unknown))
            return self.call("unknown", number, **({"low": atom.low} if atom.low else {}))
        if atom.low != 1:
            return self.call("size", atom.name, low=atom.low)
        if self.declares_sizes:
            self._free.add(atom.name)
        is_bare = atom.name in self._free and is_plain_name(atom.name)
        return atom.name if is_bare else self.call("size", atom.name)

    def _briefly(self, tensor: Tensor) -> str:
        """Numbers that a person would not write are left out, as they differ in the last digit."""
        if isinstance(tensor, Random):
            return self.call("random", *tensor.shape)
        if _is_small(tensor):
            array = tensor.numpy()
            if text := _inline(array, _BRIEF_DIGITS):
                return text
            if array.size == 1 and array.dtype.kind == "f":
                rounded = np.full(array.shape, float(f"{array.item():.6g}"), array.dtype)
                return _inline(rounded) or str(rounded.tolist())
        return self.call("weight", Type(tensor.dtype, tensor.shape))

    def _tensor(self, tensor: Tensor) -> str:
        """With its lazy form, on which sharing, stored precision and later rounding depend."""
        if isinstance(tensor, Random) and not self.has_file:
            return self.call("random", *tensor.shape, seed=tensor.seed)
        if isinstance(tensor, Joined):
            return self.call("joined", *tensor.parts, axis=tensor.axis)
        if isinstance(tensor, Strided):
            return self._strided(tensor)
        if isinstance(tensor, Absent):
            return self.call("weight", Type(tensor.dtype, tensor.shape))
        if tensor.steps > 1 and tensor.dtype == FLOAT32:
            piece = next(tensor.pieces())
            if piece.scale is not None and piece.size == tensor.size:
                return self.call("computed", piece.reshape(*tensor.shape))
        if _is_small(tensor) and (text := _inline(tensor.numpy())):
            return text
        return f"computed({self._weight(tensor, Type(tensor.dtype, tensor.shape))})"

    def _strided(self, tensor: Strided) -> str:
        array = tensor.array
        if tensor.scale is None and _is_small(tensor):
            array = array.reshape(tensor.shape)
        stored = Strided(array, tensor.file)
        if _is_small(stored) and (text := _inline(stored.numpy())):
            parts = [text]
        else:
            steps = {} if array.flags.c_contiguous else {"strides": array.strides}
            parts = [self._weight(stored, Type(array.dtype, array.shape), **steps)]
        changes: dict[str, Any] = {}
        if tensor.dtype != array.dtype:
            changes["dtype"] = tensor.dtype
        if tensor.scale is not None:
            changes["scale"] = Strided(tensor.scale)
        if tensor.shape != array.shape:
            changes["shape"] = tensor.shape
        return f"view({', '.join(parts + self.keywords(changes))})" if changes else parts[0]

    def _weight(self, tensor: Tensor, type: Type, **keywords: Any) -> str:
        parts = [self.type(type)]
        if tensor.size and tensor.dtype.name in DTYPES:
            parts += [f"at={OFFSET}{self.weights.add(tensor)}{OFFSET}", *self.keywords(keywords)]
        return f"weight({', '.join(parts)})"


def _is_small(tensor: Tensor) -> bool:
    is_plain = tensor.dtype in DTYPES.values() and not isinstance(tensor, Absent)
    return is_plain and 0 < tensor.size <= MAX_INLINE_ELEMENTS


def _inline(array: np.ndarray, digits: int | None = None) -> str | None:
    """None unless it would be read back bit for bit."""
    numbers: Any = array
    if array.dtype.kind == "f":
        words = [str(n) if digits is None else f"{n:.{digits}g}" for n in array.flat]
        numbers = np.array([*map(float, words)]).reshape(array.shape)
        with np.errstate(over="ignore"):
            if numbers.astype(array.dtype).tobytes() != array.tobytes():
                return None
    text = str(numbers.tolist())
    return text if array.dtype in (FLOAT32, np.bool_) else f"{array.dtype}({text})"
