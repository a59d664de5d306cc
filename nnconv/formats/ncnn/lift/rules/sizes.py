"""Evaluates ncnn's shape expressions, such as `*(0w,0h),0c`, over free sizes."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Sequence

from nnconv.formats.ncnn.file.vocabulary import AXIS_LETTERS
from nnconv.formats.ncnn.lift.registry import exact
from nnconv.ir import Size, Value
from nnconv.sizes import at_most, maximum, minimum


def _divide_exactly(a: Size, b: Size) -> Size:
    exact(a // b * b == a, "its shape expression has fractions")
    return a // b


def _divide_towards_zero(a: Size, b: Size) -> Size:
    exact(at_most(0, b), "its shape expression may divide by a negative number")
    return maximum(a, 0) // b - maximum(-a, 0) // b


_OPERATORS: dict[str, Callable[[Size, Size], Size]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": _divide_towards_zero,
    "/": _divide_exactly,
    "max": maximum,
    "min": minimum,
}
_MAX_LENGTH = 255


def size_of(blob: Value, letter: str) -> Size:
    """A blob's w, h, d or c, which is 1 if it has no such axis."""
    return dict(zip(AXIS_LETTERS[blob.rank - 1], blob.shape[1:])).get(letter, 1)


def evaluated(text: str, blobs: Sequence[Value]) -> list[Size]:
    exact(len(text) <= _MAX_LENGTH, "its shape expression is longer than ncnn reads")
    stack: list[Size] = []
    for word in reversed(re.findall(r"[^(),]+", text)):
        if word in _OPERATORS:
            stack.append(_OPERATORS[word](stack.pop(), stack.pop()))
        elif re.fullmatch(r"\d[whdc]", word):
            stack.append(size_of(blobs[int(word[0])], word[1]))
        else:
            exact(re.fullmatch(r"-?\d+", word), f"nnconv has no rule for {word!r} in a shape")
            stack.append(int(word))
    return stack[::-1]
