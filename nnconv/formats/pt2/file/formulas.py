"""Reads the formula of a size, such as `Mul(Integer(2), Symbol('s0'))`. The text is never run."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import reduce

from nnconv.limits import MAX_FORMULA_LENGTH
from nnconv.sizes import Size, is_fixed, maximum, minimum, unknown

_SYMBOL = r"Symbol\('(?P<symbol>\w+)'[\w ,=]*\)"
_TOKEN = re.compile(
    rf"{_SYMBOL}|Integer\((?P<number>-?\d{{1,18}})\)|(?P<call>\w+)\(|(?P<end>\))|(?P<comma>, ?)|.",
    re.DOTALL,
)
_MAX_EXPONENT = 4
_MAX_NUMBER = 2**63


def _multiply(*factors: Size) -> Size:
    return reduce(lambda a, b: _bounded(a * b), factors)


def _bounded(size: Size) -> Size:
    numbers = [size] if isinstance(size, int) else [k for _, k in size.terms]
    is_long = not isinstance(size, int) and len(size.terms) > 16
    return unknown() if is_long or max(map(abs, numbers)) > _MAX_NUMBER else size


def _power(base: Size, exponent: Size) -> Size:
    is_small = is_fixed(exponent) and 0 < exponent <= _MAX_EXPONENT
    return _multiply(*[base] * exponent) if is_small else unknown()  # type: ignore[operator]


_FUNCTIONS: dict[str, Callable[..., Size]] = {
    "Add": lambda *terms: sum(terms),
    "Mul": _multiply,
    "Pow": _power,
    "Max": maximum,
    "Min": minimum,
    **dict.fromkeys(["FloorDiv", "CleanDiv"], lambda a, b: a // b),
    **dict.fromkeys(["Mod", "PythonMod"], lambda a, b: a % b),
}


def symbol_in(text: str) -> str | None:
    """The symbol's name, if the formula is nothing more."""
    match = re.fullmatch(_SYMBOL, text[:MAX_FORMULA_LENGTH])
    return match["symbol"] if match else None


def size_of(text: str, symbols: Mapping[str, Size]) -> Size:
    """Unknown if it has other symbols, or anything but whole-number arithmetic."""
    if len(text) > MAX_FORMULA_LENGTH:
        return unknown()
    calls: list[tuple[str, list[Size]]] = [("", [])]
    try:
        for token in _TOKEN.finditer(text):
            if token["symbol"]:
                calls[-1][1].append(symbols[token["symbol"]])
            elif token["number"]:
                calls[-1][1].append(int(token["number"]))
            elif token["call"]:
                calls.append((token["call"], []))
            elif token["end"]:
                name, arguments = calls.pop()
                if name == "Pow" and len(str(arguments[0])) > 32:  # nested, it would grow too fast
                    return unknown()
                calls[-1][1].append(_bounded(_FUNCTIONS[name](*arguments)))
            elif not token["comma"]:
                return unknown()
        ((_, (size,)),) = calls
    except (LookupError, TypeError, ValueError, ZeroDivisionError):
        return unknown()
    return size
