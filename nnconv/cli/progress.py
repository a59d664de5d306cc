"""One line on a terminal that says what a long conversion is doing."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from nnconv.cli.summary import size_in_words
from nnconv.cli.terminal import intercepted, unescaped

_DELAY = 0.5
_INTERVAL = 0.1


@contextmanager
def progress_line(quiet: bool = False) -> Iterator[Callable[[str], None]]:
    """Gives the function that names each step. The line appears after a delay, and then goes."""
    if quiet or not sys.stderr.isatty():
        yield lambda step: None
        return
    from nnconv.tensor.stream import watching_writes

    line, done = _Line(), threading.Event()
    painter = threading.Thread(target=line.paint_until, args=(done,), daemon=True)
    painter.start()
    try:
        with watching_writes(line.count), intercepted(line.make_way):
            yield line.begin
    finally:
        done.set()
        painter.join()


class _Line:
    def __init__(self) -> None:
        self._terminal = unescaped(sys.stderr)
        self._lock = threading.RLock()
        self._bar: Any = None
        self._step = self._bytes = ""
        self._is_mid_line = False

    def begin(self, step: str) -> None:
        self._step, self._bytes = step, ""

    def count(self, written: int, total: int) -> None:
        self._bytes = f" {size_in_words(written)} of {size_in_words(total)}"

    def make_way(self, stream: TextIO, text: str) -> None:
        """Write other text, without the line in its way."""
        with self._lock:
            if text and stream.isatty():
                if self._bar is not None and not self._is_mid_line:
                    self._bar.clear()
                self._is_mid_line = not text.endswith("\n")
            stream.write(text)

    def paint_until(self, done: threading.Event) -> None:
        if done.wait(_DELAY):
            return
        from tqdm import tqdm

        tqdm.set_lock(self._lock)  # its own is a semaphore, which the command would leave behind
        room = (os.get_terminal_size(self._terminal.fileno()).columns or 80) - 1
        while not done.wait(_INTERVAL):
            with self._lock:
                if self._is_mid_line:
                    continue
                if self._bar is None:
                    form = "{elapsed_s:.0f} s: {desc}"
                    self._bar = tqdm(
                        file=self._terminal, bar_format=form, ncols=room, nrows=2, leave=False
                    )
                    self._bar.start_t -= _DELAY
                self._bar.set_description_str(self._step + self._bytes)
        if self._bar is not None:
            self._bar.disable = self._is_mid_line  # or closing would wipe the other text
            self._bar.close()
