"""Loads the user's own passes and rules."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import sys
from os import PathLike
from pathlib import Path

from nnconv.blame import blaming
from nnconv.errors import OptionError


def load_plugin(plugin: str | PathLike[str]) -> None:
    """Run a Python file, or import a module, so that its decorators register what it offers."""
    path = Path(plugin)
    is_file = path.suffix == ".py" or path.is_file()
    if is_file and not path.is_file():
        raise OptionError(f"the plug-in file {str(plugin)!r} does not exist")
    with blaming(f"loading the plug-in {str(plugin)!r}"):
        if is_file:
            _run_file(path)
        else:
            importlib.import_module(str(plugin))


def _run_file(path: Path) -> None:
    # It comes last, so that no file there hides an installed module, and stays for late imports.
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    name = f"nnconv_plugin_{path.stem}"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec is not None
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
