"""Starts and talks to the process in which models run."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from nnconv.errors import NnconvError, RunError

Arrays = dict[str, Any]

DEFAULT_TIMEOUT = 300.0
_MAX_SHOWN = 400


def require_runtime(name: str) -> None:
    if find_spec(name) is None:
        raise NnconvError(
            f"running this model needs {name}, which is in the `runtimes` extra: pip install {name}"
        )


class Runner:
    """One child process, started again after a model crashes or hangs it."""

    def __init__(self, timeout: float = DEFAULT_TIMEOUT) -> None:
        self.timeout = timeout
        self._child: Any = None
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (closed with the runner)

    def run(
        self,
        runtime: str,
        path: Path,
        feeds: Mapping[str, Any],
        names: Sequence[str],
        **options: Any,
    ) -> Arrays:
        if self._child is None:
            command = [sys.executable, "-P", Path(__file__).with_name("child.py")]
            pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._log}
            self._child = subprocess.Popen(
                command, env=os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3"}, **pipes
            )
        child, said_from = self._child, self._log.seek(0, os.SEEK_END)
        stamp = path.stat().st_mtime_ns, path.stat().st_ino
        request = {
            "path": str(path.resolve()),
            "feeds": dict(feeds),
            "names": [*names],
            "stamp": stamp,
        }
        timer = threading.Timer(self.timeout, child.kill)
        timer.start()
        try:
            pickle.dump((runtime, request | options), child.stdin, pickle.HIGHEST_PROTOCOL)
            child.stdin.flush()
            reply = pickle.load(child.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            status = child.wait()
            hung = timer.finished.wait(0.1)
            self._stop()
            reply = (
                f"it hung for {self.timeout:g} s"
                if hung
                else f"it crashed the runtime (status {status})"
            )
        finally:
            timer.cancel()
        if isinstance(reply, str):
            self._log.seek(said_from)
            said = " ".join(self._log.read().decode(errors="replace").split())[-_MAX_SHOWN:]
            error = RunError(f"in {runtime}, {reply[:_MAX_SHOWN]}" + (said and f" ({said})"))
            error.path = str(path)
            raise error
        return reply

    def _stop(self) -> None:
        if self._child is not None:
            self._child.kill()
            self._child.communicate()
            self._child = None

    def __enter__(self) -> Runner:
        return self

    def __exit__(self, *failure: object) -> None:
        self._stop()
        self._log.close()
