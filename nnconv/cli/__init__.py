"""The `nnconv` command, and the only code that prints."""

from __future__ import annotations

import gc
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from nnconv.errors import NnconvError

COMMANDS = {
    "edit": "edit a model, and write it in any format",
    "inspect": "list a model's layers, and what it converts to",
    "ops": "list what each source and target supports",
    "passes": "list the passes",
    "run": "run one model, and print or save its outputs",
    "tune": "benchmark orders of passes",
    "verify": "run a model and its conversion, and compare",
    "view": "view and edit a model in the browser",
}
"""Each has a module with a `main`, named like it or in _MODULES. Anything else is a conversion."""

_MODULES = {"run": "run_model"}  # a module called `run` would hide the function below
_INTERRUPTED = 130


def main(arguments: Sequence[str]) -> int:
    is_command = bool(arguments) and arguments[0] in COMMANDS
    name = arguments[0] if is_command else "convert"
    command = import_module(f"nnconv.cli.{_MODULES.get(name, name)}")
    try:
        return command.main(arguments[is_command:])
    except NnconvError as error:
        print(f"nnconv: {error}", file=sys.stderr)
    except MemoryError:
        print("nnconv: out of memory", file=sys.stderr)
    return 1


def run() -> NoReturn:
    """Run as a process. Start-up and shut-down would take longer than converting a small model."""
    gc.disable()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that staged files are removed
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        status = main(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        status = _INTERRUPTED
    except BrokenPipeError:
        os._exit(1)
    if any(argument.startswith("--plugin") for argument in sys.argv):
        sys.exit(status)  # a plug-in may have files open or exit handlers
    sys.stderr.flush()
    os._exit(status)
