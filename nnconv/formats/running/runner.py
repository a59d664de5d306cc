"""Starts and talks to the process in which models run."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from nnconv.errors import NnconvError, OptionError, RunError
from nnconv.formats.interface import Arrays, Runtime

DEFAULT_TIMEOUT = 300.0
_MAX_SHOWN = 400


def require_runtime(runtime: Runtime, task: str = "running this model") -> None:
    if find_spec(runtime.package) is None:
        is_built_in = runtime.script.is_relative_to(Path(__file__).parents[2])
        advice = ": pip install 'nnconv[runtimes]'" if is_built_in else ""
        raise NnconvError(f"{task} needs {runtime.package}{advice}")


class Runner:
    """One child process, started again after a model crashes or hangs it."""

    def __init__(self, timeout: float = DEFAULT_TIMEOUT) -> None:
        if not timeout > 0:
            raise OptionError(f"the timeout must be above 0, not {timeout:g}")
        self.timeout = min(timeout, threading.TIMEOUT_MAX)
        self.has_died = False
        """Whether the last run crashed or hung."""
        self._child: Any = None
        self._said = 0
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (closed with the runner)

    def start(self, runtime: Runtime | None = None) -> None:
        """Let the child import a runtime while this process does something else."""
        if self._child is None:
            scripts = [runtime.script] if runtime else []
            self._child = subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("child.py"), *scripts],
                env=os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3", "ORT_DISABLE_TELEMETRY": "1"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
            )

    def preload(self, runtime: Runtime, path: Path) -> None:
        """Let the child load a model meanwhile. If that fails, so does the next run."""
        with suppress(OSError):
            self._send("run", runtime, path, {"feeds": {}, "names": []}, wants_reply=False)

    def run(
        self, runtime: Runtime, path: Path, feeds: Arrays, names: Sequence[str], **options: Any
    ) -> Arrays:
        return self._ask("run", runtime, path, {"feeds": feeds, "names": [*names], **options})

    def summarise(
        self,
        runtime: Runtime,
        path: Path,
        feeds: Arrays,
        names: Sequence[str],
        axes: Mapping[str, int | None],
        seed: int,
    ) -> Arrays:
        """As `run`, but the tensors that have a channel axis in `axes` come back as summaries."""
        request = {"feeds": feeds, "names": [*names], "axes": axes, "seed": seed}
        return self._ask("summarise", runtime, path, request)

    def time(self, runtime: Runtime, path: Path, feeds: Arrays, names: Sequence[str]) -> float:
        """The seconds of one inference."""
        return self._ask("time", runtime, path, {"feeds": feeds, "names": [*names]})

    def profile(
        self, runtime: Runtime, path: Path, feeds: Arrays, names: Sequence[str], rounds: int
    ) -> dict[str, Any]:
        """For each round, the seconds of the `whole` model, its `steps`, and a `stepped` run.

        `processor_time` is the mean for a run of the whole model.
        """
        request = {"feeds": feeds, "names": [*names], "rounds": rounds}
        return self._ask("profile", runtime, path, request)

    def _send(
        self, job: str, runtime: Runtime, path: Path, request: dict[str, Any], wants_reply: bool
    ) -> None:
        self.start()
        status = path.stat()
        model = {"script": str(runtime.script), "path": str(path.absolute()), **runtime.options}
        request["model"] = model | {"stamp": (status.st_mtime_ns, status.st_ino)}
        pickle.dump((job, request, wants_reply), self._child.stdin, pickle.HIGHEST_PROTOCOL)
        self._child.stdin.flush()

    def _ask(self, job: str, runtime: Runtime, path: Path, request: dict[str, Any]) -> Any:
        self.start()
        child, self.has_died = self._child, False
        timer = threading.Timer(self.timeout, child.kill)
        timer.start()
        try:
            self._send(job, runtime, path, request, wants_reply=True)
            reply = pickle.load(child.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            status, self.has_died = child.wait(), True
            hung = timer.finished.wait(0.1)
            self._stop()
            reply = (
                f"it hung for {self.timeout:g} s"
                if hung
                else f"it crashed the runtime (status {status})"
            )
        finally:
            timer.cancel()
        self._log.seek(self._said)
        log = self._log.read()
        self._said += len(log)
        if isinstance(reply, str):
            said = " ".join(log.decode(errors="replace").split())[-_MAX_SHOWN:]
            error = RunError(
                f"in {runtime.package}, {reply[:_MAX_SHOWN]}" + (said and f" ({said})")
            )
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
