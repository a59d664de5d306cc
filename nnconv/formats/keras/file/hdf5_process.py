"""Starts and talks to the process in which h5py runs. It imports little, so it can come first."""

from __future__ import annotations

import atexit
import os
import pickle
import signal
import sys
import threading
from contextlib import closing, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from nnconv.errors import NnconvError
from nnconv.formats.frontend.members import Member, Zip
from nnconv.limits import MAX_HDF5_SECONDS
from nnconv.stamps import stamp_of

_READY = b"\0ready\n"
# A lock would clash with a handle that the caller has on the file.
_ENVIRONMENT = {"HDF5_USE_FILE_LOCKING": "FALSE", "OPENBLAS_NUM_THREADS": "1"}
_OUT_OF_TIME = 1 if sys.platform == "win32" else -signal.SIGPROF


class _Library:
    """One child for all files and threads, started again after a file hangs or crashes it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._child: Any = None
        self._is_fresh = True
        self._awaited: object = None

    def read_ahead(self, path: Path) -> None:
        """Start the child on a model while this process imports. `ask` reports any failure."""
        with self._lock, suppress(OSError, NnconvError):
            if self._child is None and path.is_file():
                self._start()
                if member := _weights_in(path):
                    self._send(member, ())

    def ask(self, member: Member, *dataset: Any) -> Any:
        """The index of a file, or the values of one dataset. A text says what is damaged."""
        with self._lock:
            try:
                return self._exchange(member, dataset)
            except BaseException:  # after Ctrl-C it may still be spinning
                self.stop()
                raise

    def stop(self) -> None:
        child, self._child, self._awaited = self._child, None, None
        if child is not None:
            child.kill()
            child.wait()
            child.stdout.close()
            with suppress(OSError):
                child.stdin.close()

    def leave_to_parent(self) -> None:
        """A forked process must neither share the child nor keep its pipes open."""
        if self._child is not None:
            self._child.returncode = 0
            self._child.stdin.raw.close()
            self._child.stdout.raw.close()
        vars(self).update(vars(_Library()))

    def _exchange(self, member: Member, dataset: tuple[Any, ...]) -> Any:
        self._send(member, dataset)
        child, was_fresh, self._is_fresh = self._child, self._is_fresh, False
        if was_fresh and not any(line.endswith(_READY) for line in child.stdout):
            raise NnconvError(f"reading HDF5 needs h5py, which {sys.executable} cannot import")
        try:
            reply = pickle.load(child.stdout)
        except (EOFError, pickle.UnpicklingError):
            self.stop()  # a child that has ended keeps its own status
            if child.returncode == _OUT_OF_TIME:
                return "the HDF5 library does not finish reading it"
            if was_fresh:
                return "it crashes the HDF5 library"
            return self._exchange(member, dataset)  # an earlier file may be to blame
        self._awaited = None
        return reply

    def _send(self, member: Member, dataset: tuple[Any, ...]) -> None:
        place = str(member.path.absolute()), member.start, member.size
        awaited = place, dataset, stamp_of(member.path)
        if self._awaited != awaited:
            if self._awaited is not None:  # another file was read ahead
                self.stop()
            self._start()
            self._awaited = awaited
            with suppress(OSError):  # its death shows when the reply is read
                pickle.dump((MAX_HDF5_SECONDS, place, *dataset), self._child.stdin)
                self._child.stdin.flush()

    def _start(self) -> None:
        if self._child is None:
            # Only the command gets here before NumPy is loaded, with nothing that a fork upsets.
            is_bare = "numpy" not in sys.modules and threading.active_count() == 1
            self._is_fresh = True
            self._child = _Fork() if is_bare and sys.platform == "linux" else _spawn()


def _spawn() -> Any:
    import subprocess

    search_path = os.pathsep.join(filter(None, map(str, sys.path)))
    return subprocess.Popen(
        [sys.executable, "-P", Path(__file__).with_name("hdf5_child.py")],
        env=os.environ | _ENVIRONMENT | {"PYTHONPATH": search_path},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )


class _Fork:
    """Like `_spawn`'s result, but Python and NumPy start once for both processes."""

    def __init__(self) -> None:
        import_module("numpy")
        requests, replies = os.pipe(), os.pipe()
        self.returncode: int | None = None
        self.pid = os.fork()
        if not self.pid:
            try:
                os.dup2(requests[0], 0)
                os.dup2(replies[1], 1)
                os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
                for descriptor in {*requests, *replies} - {0, 1, 2}:
                    os.close(descriptor)
                os.environ.update(_ENVIRONMENT)
                import_module("nnconv.formats.keras.file.hdf5_child").serve()
            finally:
                os._exit(0)
        os.close(requests[0])
        os.close(replies[1])
        self.stdin, self.stdout = os.fdopen(requests[1], "wb"), os.fdopen(replies[0], "rb")

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGKILL)

    def wait(self) -> None:
        with suppress(ChildProcessError):  # as when SIGCHLD is ignored
            self.returncode = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


def _weights_in(path: Path) -> Member | None:
    if Member(path, 0, 2).read() != b"PK":
        return Member.whole(path)
    with closing(Zip(path, "config.json")) as members:
        is_deflated = any(entry.compress_type for entry in members.entries.values())
        return None if is_deflated else members.find("model.weights.h5", is_checked=False)


library = _Library()
atexit.register(library.stop)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=library.leave_to_parent)
