"""The command as a process: quick to start and stop, and no traceback unless asked."""

from __future__ import annotations

import gc
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn

from nnconv.cli.terminal import controls_escaped
from nnconv.errors import NnconvError, PassError
from nnconv.installed import has_run_installed

_INTERRUPTED = 130
_STOP_SIGNALS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP")]

_is_interrupted = False


def print_failure(error: Exception, path: str | None = None, verbose: bool = False) -> None:
    if _is_interrupted:  # a library may turn the interrupt into an error of its own
        raise KeyboardInterrupt
    if verbose and isinstance(error, PassError):
        print(error.traceback(), end="", file=sys.stderr)
    if isinstance(error, NnconvError):
        cause, path = str(error), None if error.path else path
    elif isinstance(error, MemoryError):
        cause = "out of memory"
    elif isinstance(error, OSError):
        cause = str(error)
    else:
        cause = f"internal error: {error!r}; the Python API shows where"
    print("nnconv", *filter(None, [path]), cause, sep=": ", file=sys.stderr)


def _interrupt(number: int, frame: object) -> NoReturn:
    """Unwind, so that staged files are removed. A second signal stops at once."""
    global _is_interrupted
    _is_interrupted = True
    signal.signal(number, signal.SIG_DFL)
    raise KeyboardInterrupt


def _resend_interrupt(unraisable: sys.UnraisableHookArgs) -> None:
    """An interrupt that lands in a finaliser would be printed and then forgotten."""
    if unraisable.exc_type is not KeyboardInterrupt:
        sys.__unraisablehook__(unraisable)
        return
    from threading import Timer

    signal.signal(signal.SIGINT, _interrupt)
    Timer(0.01, signal.raise_signal, [signal.SIGINT]).start()


def _exit(status: int) -> NoReturn:
    try:
        if hdf5 := sys.modules.get("nnconv.formats.keras.file.hdf5_process"):
            hdf5.library.stop()
    finally:
        os._exit(status)


def _status(main: Callable[[Sequence[str]], int]) -> int:
    try:
        status = main(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        _exit(1)
    except Exception as error:
        with suppress(OSError), controls_escaped():
            print_failure(error)
        return 1
    return status


def run_process(main: Callable[[Sequence[str]], int]) -> NoReturn:
    """The collector and an orderly shut-down would take longer than converting a small model."""
    try:
        sys.unraisablehook = _resend_interrupt
        for number in _STOP_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, _interrupt)
        gc.disable()
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        os.environ["PYTHON_COLORS"] = "0"  # those of argparse's help would be escaped
        for name in ("stdout", "stderr"):
            stream = getattr(sys, name) or open(os.devnull, "w")  # noqa: PTH123, SIM115 - if closed
            stream.reconfigure(errors="backslashreplace")
            setattr(sys, name, stream)
        status = _status(main)
        if has_run_installed() or any(argument.startswith("--plugin") for argument in sys.argv):
            sys.exit(status)  # a plug-in may have files open or exit handlers
        _exit(status)
    except KeyboardInterrupt:
        with suppress(OSError):
            sys.stdout.flush()
        _exit(_INTERRUPTED)
