"""Undoes what Keras does to a function on Windows: it stores every byte 0x5C as 0x2F.

That is meant for the backslashes of the file's name, but it hits instructions, lengths and numbers
too. So each such byte is tried both ways, and the function is taken if only one reading is left.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from math import isclose
from typing import Any

from nnconv.errors import UnsupportedError
from nnconv.formats.keras.lift.lambdas.marshalled import Code, read_code
from nnconv.formats.keras.lift.lambdas.steps import read_steps

_SLASH, _BACKSLASH = b"/\\"
_MAX_READINGS = 256
_WRITTEN_DIGITS = 9
_UNCLEAR = (
    "its function can be read in more than one way: Keras on Windows saves the bytes 47 and 92 "
    "alike, and the file does not show that another system saved it"
)


def original_code(data: bytes) -> Code:
    if _BACKSLASH in data or _SLASH not in data:
        return read_code(data)
    readings = []
    for code in _readings(data):
        if code.file.startswith("/") and not code.file.startswith("//"):
            return read_code(data)
        with suppress(UnsupportedError):
            readings.append((read_steps(code), code))
    if not readings:
        return read_code(data)
    # A number that someone wrote has few digits, and a wrong byte in it would give it many.
    steps, best = min(readings, key=lambda reading: _long_numbers(reading[1].constants))
    for other_steps, other in readings:
        if other_steps != steps or not _is_outdone(other.constants, best.constants):
            raise UnsupportedError(_UNCLEAR)
    return best


def _readings(data: bytes) -> Iterator[Code]:
    """A byte is in doubt only once the reader gets to it, since a wrong length hides the rest."""
    attempts = [(data, -1)]
    for attempt, last_changed in attempts:
        if len(attempts) > _MAX_READINGS:
            raise UnsupportedError(_UNCLEAR)
        meaningful: set[int] = set()
        with suppress(UnsupportedError):
            yield read_code(attempt, meaningful)
        attempts += [
            (attempt[:at] + b"\\" + attempt[at + 1 :], at)
            for at in sorted(meaningful)
            if at > last_changed and attempt[at] == _SLASH
        ]


def _long_numbers(constant: Any) -> int:
    if type(constant) is tuple:
        return sum(map(_long_numbers, constant))
    return type(constant) is float and float(f"{constant:.{_WRITTEN_DIGITS}g}") != constant


def _is_outdone(other: Any, best: Any) -> bool:
    """Whether another reading of a constant is less likely, or the same in float32."""
    if type(other) is type(best) is tuple:
        return len(other) == len(best) and all(map(_is_outdone, other, best))
    if type(other) is type(best) is float and repr(other) != repr(best):
        return _long_numbers(other) > _long_numbers(best) or isclose(other, best, rel_tol=2e-7)
    return repr(other) == repr(best)
