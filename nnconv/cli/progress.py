"""One line on a terminal that says what a long conversion is doing."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from time import monotonic
from typing import Any, TextIO

from nnconv.cli.summary import size_in_words
from nnconv.cli.terminal import unescaped
from nnconv.tensor.stream import watching_writes

_DELAY = 0.5
_INTERVAL = 0.1


class Progress:
    """Appears after a short delay, and leaves nothing behind."""

    def __init__(self) -> None:
        self.step = ""
        self._bytes = ""
        self._terminal = unescaped(sys.stderr)
        self._lock = threading.RLock()
        self._width = 0
        self._is_mid_line = False

    def begin(self, step: str) -> None:
        self.step, self._bytes = step, ""

    @contextmanager
    def shown(self) -> Iterator[None]:
        done = threading.Event()
        painter = threading.Thread(target=self._paint_until, args=(done,), daemon=True)
        painter.start()
        try:
            with (
                watching_writes(self._count),
                redirect_stdout(_Interrupting(sys.stdout, self)),
                redirect_stderr(_Interrupting(sys.stderr, self)),
            ):
                yield
        finally:
            done.set()
            painter.join()
            self._clear()

    def make_way(self, stream: TextIO, text: str) -> int:
        """Write other text, without the progress line in its way."""
        with self._lock:
            self._clear()
            if text and stream.isatty():
                self._is_mid_line = not text.endswith("\n")
            return stream.write(text)

    def _count(self, written: int, total: int) -> None:
        self._bytes = f" {size_in_words(written)} of {size_in_words(total)}"

    def _paint_until(self, done: threading.Event) -> None:
        start = monotonic()
        done.wait(_DELAY)
        while not done.wait(_INTERVAL):
            room = (os.get_terminal_size(self._terminal.fileno()).columns or 80) - 1
            line = f"{monotonic() - start:.0f} s: {self.step}{self._bytes}"[:room]
            with self._lock:
                if not self._is_mid_line:
                    self._terminal.write(f"\r{line:<{self._width}}")
                    self._terminal.flush()
                    self._width = len(line)

    def _clear(self) -> None:
        if self._width:
            self._terminal.write(f"\r{'':<{self._width}}\r")
            self._terminal.flush()
            self._width = 0


class _Interrupting:
    def __init__(self, stream: TextIO, progress: Progress) -> None:
        self._stream = stream
        self._progress = progress

    def write(self, text: str) -> int:
        return self._progress.make_way(self._stream, text)

    def flush(self) -> None:
        self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
