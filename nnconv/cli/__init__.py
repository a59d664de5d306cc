"""The `nnconv` command, and the only code that prints."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from nnconv.cli.process import print_failure, run_process
from nnconv.cli.terminal import controls_escaped
from nnconv.errors import NnconvError
from nnconv.formats import read_ahead

COMMANDS = {
    "batch": "convert many models in one run",
    "edit": "edit a model, and write it in any format",
    "inspect": "list a model's layers, and what it converts to",
    "ops": "list what each source and target supports, or describe an op",
    "opt": "run passes, and print the IR",
    "passes": "list the passes",
    "profile": "time each layer in the real runtime",
    "run": "run one model, and print or save its outputs",
    "tune": "benchmark orders of passes",
    "verify": "run a model and its conversion, and compare",
    "view": "view and edit a model in the browser",
}
"""Each has a module with a `main`, named like it or in _MODULES. Anything else is a conversion."""

_MODULES = {"run": "run_model"}  # a module called `run` would hide the function below
_VERBOSE = {"-v", "--verbose", "-d", "--debug"}


def main(arguments: Sequence[str]) -> int:
    is_command = bool(arguments) and arguments[0] in COMMANDS
    name = arguments[0] if is_command else "convert"
    for argument in arguments:
        read_ahead(Path(argument))
    command = import_module(f"nnconv.cli.{_MODULES.get(name, name)}")
    with controls_escaped():
        try:
            return command.main(arguments[1:] if is_command else arguments)
        except NnconvError as error:
            print_failure(error, verbose=not _VERBOSE.isdisjoint(arguments))
            return 1


def run() -> NoReturn:
    run_process(main)
