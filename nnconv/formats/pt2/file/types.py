"""The element types, sizes and strides that the file records for its tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnconv.errors import ModelError
from nnconv.formats.pt2.file.formulas import size_of, symbol_in
from nnconv.ir import FLOAT32, Size, Type
from nnconv.ir.types import DType
from nnconv.limits import MAX_RANK
from nnconv.sizes import free

Json = dict[str, Any]

TYPE_NAMES = {
    **dict(enumerate(["uint8", "int8", "int16", "int32", "int64"], 1)),
    **dict(enumerate(["float16", "float32", "float64", "complex32", "complex64", "complex128"], 6)),
    12: "bool",
    13: "bfloat16",
    28: "uint16",
    34: "uint32",
    35: "uint64",
    **dict.fromkeys(range(29, 34), "float8"),
}
STRIDED = 7
OTHER_FLOATS = ("float16", "bfloat16", "float64")


def type_name(code: int) -> str:
    return TYPE_NAMES.get(code, "unknown")


def computed_type(name: str) -> DType | None:
    """What nnconv computes in for a type of PyTorch's, if it can."""
    if name in OTHER_FLOATS:
        return FLOAT32
    is_plain = name in TYPE_NAMES.values() and not name.startswith(("complex", "float8"))
    return np.dtype(name) if is_plain else None


def whole(number: Any) -> int:
    if type(number) is not int or not 0 <= number < 2**63:
        raise ModelError(f"{number!r:.40} cannot be a size, stride or offset")
    return number


def sizes_in(meta: Json, key: str = "sizes") -> list[Json]:
    if len(meta[key]) > MAX_RANK:
        raise ModelError(f"a tensor has more than the limit of {MAX_RANK} axes")
    return meta[key]


def in_example(meta: Json, key: str) -> list[int]:
    """The sizes or strides that a tensor had for the example inputs."""
    hints = (size.get("as_expr", {}).get("hint") or size for size in sizes_in(meta, key))
    return [hint.get("as_int", 2) for hint in hints]


def is_contiguous(meta: Json) -> bool:
    wanted = 1
    for size, stride in zip(in_example(meta, "sizes")[::-1], in_example(meta, "strides")[::-1]):
        if size != 1 and stride != wanted:
            return False
        wanted *= whole(size)
    return True


class RecordedTypes:
    """Free sizes are those of the inputs. One such as `2 * s0` becomes a free size of its own."""

    def __init__(self) -> None:
        self._symbols: dict[str, Size] = {}
        self._sizes: dict[str, Size] = {}
        self.other_floats: set[str] = set()

    def add_free_size(self, formula: str, name: str) -> None:
        """`name` is for a size that is not a plain symbol."""
        symbol = symbol_in(formula)
        self._sizes.setdefault(formula, free(symbol or name))
        if symbol:
            self._symbols[symbol] = self._sizes[formula]

    def of(self, meta: Json) -> Type:
        name = type_name(meta["dtype"])
        if name in OTHER_FLOATS:
            self.other_floats.add(name)
        return Type(computed_type(name), tuple(map(self._size, sizes_in(meta))))

    def _size(self, size: Json) -> Size:
        if "as_int" in size:
            return whole(size["as_int"])
        formula = size["as_expr"]["expr_str"]
        if formula not in self._sizes:
            self._sizes[formula] = size_of(formula, self._symbols)
        return self._sizes[formula]
