"""Keeps the control characters of a model's names and texts away from the terminal."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

# All but tab and newline, and those that reorder text.
_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class _Intercepted:
    def __init__(self, stream: TextIO, write: Callable[[TextIO, str], object]) -> None:
        self.stream, self._write = stream, write

    def write(self, text: str) -> int:
        self._write(self.stream, text)
        return len(text)

    def flush(self) -> None:
        self.stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@contextmanager
def intercepted(write: Callable[[TextIO, str], object]) -> Iterator[None]:
    """All that is printed goes through `write(stream, text)`."""
    out, err = _Intercepted(sys.stdout, write), _Intercepted(sys.stderr, write)
    with redirect_stdout(out), redirect_stderr(err):
        yield


def _write_escaped(stream: TextIO, text: str) -> None:
    stream.write(_CONTROL.sub(lambda found: ascii(found[0])[1:-1], text))


def controls_escaped() -> AbstractContextManager[None]:
    """For all that is printed, so that no message has to remember it."""
    return intercepted(_write_escaped)


def unescaped(stream: TextIO) -> TextIO:
    """For the command's own control characters."""
    return getattr(stream, "stream", stream)
