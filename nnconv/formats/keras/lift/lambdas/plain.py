"""Python's own arithmetic on numbers and sequences, within bounds."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from nnconv.errors import UnsupportedError
from nnconv.formats.keras.lift.functions.arguments import integer
from nnconv.ir import Value
from nnconv.limits import MAX_LAMBDA_ITEMS, MAX_NESTING

_MAX_BITS = 128
_OF_NUMBERS = "sqrt exp log log2 log10 sin cos tan tanh floor ceil pow fabs"

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "float": float,
    "int": int,
    "max": max,
    "min": min,
    **{f"math.{name}": getattr(math, name) for name in _OF_NUMBERS.split()},
}


class ListOrArray(list[Any]):
    """Stored floats. Keras writes arrays as lists, but `+` and `*` treat the two differently."""


class Budget:
    """Counts what the steps make. Shared parts count each time, as readers will walk them so."""

    def __init__(self) -> None:
        self.left = MAX_LAMBDA_ITEMS

    def charge(self, item: Any, depth: int = 0) -> None:
        self.left -= 1
        if isinstance(item, np.ndarray | str | bytes):
            self.left -= item.size if isinstance(item, np.ndarray) else len(item)
        _within(self.left >= 0 and depth < MAX_NESTING)
        if isinstance(item, int):
            _within(item.bit_length() <= _MAX_BITS)
        elif isinstance(item, slice):
            self.charge((item.start, item.stop, item.step), depth + 1)
        elif isinstance(item, tuple | list | dict):
            for inner in item.values() if isinstance(item, dict) else item:
                self.charge(inner, depth + 1)


def _within(is_within: bool) -> None:
    if not is_within:
        raise UnsupportedError("its function makes numbers or lists that are too large")


def is_plain(item: Any) -> bool:
    return item is None or isinstance(item, int | float | str | tuple | list | dict | slice)


def number(item: Any) -> int | float:
    if isinstance(item, Value) and item.dtype.kind == "i":
        return integer(item)
    if isinstance(item, np.ndarray | np.generic) and item.ndim == 0:
        item = item.item()
    if not isinstance(item, int | float):
        raise UnsupportedError(f"a {type(item).__name__} is not a number")
    return item


def call(name: str, args: list[Any]) -> Any:
    if name in ("min", "max") and len(args) == 1:
        args = list(args[0])
    if name == "float" and args in (["inf"], ["-inf"]):
        return float(args[0])
    return FUNCTIONS[name](*map(number, args))


def operate(name: str, operands: list[Any]) -> Any:
    function = getattr(operator, name)
    if name == "getitem":
        return function(*operands)
    sequences = [item for item in operands if isinstance(item, tuple | list)]
    if any(isinstance(item, ListOrArray) for item in sequences):
        raise UnsupportedError("its function computes with what may be a list or an array")
    if name == "add" and len(sequences) == 2:  # shapes and stored tuples mix with lists
        return type(sequences[0])([*sequences[0], *sequences[1]])
    if name == "mul" and len(sequences) == 1:
        times = number(operands[1] if operands[0] is sequences[0] else operands[0])
        _within(times * len(sequences[0]) <= MAX_LAMBDA_ITEMS)
        return function(sequences[0], times)
    numbers = list(map(number, operands))
    if name in ("pow", "lshift") and all(isinstance(item, int) for item in numbers):
        _within(numbers[1] <= _MAX_BITS)
    return function(*numbers)
