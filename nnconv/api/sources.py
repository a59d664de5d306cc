"""Models that are given as objects. The readers and the runtimes need a file, so each gets one."""

from __future__ import annotations

import weakref
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from nnconv import formats
from nnconv.errors import ModelError, NnconvError, OptionError, about

FilePath = str | PathLike[str]

Source: TypeAlias = FilePath | bytes | Any
"""A path, a file's bytes, a binary file object, or a framework's own model object."""


class Spool:
    """A model in a temporary folder, which goes with the last graph that holds this, or at exit."""

    def __init__(self, model: object) -> None:
        from shutil import rmtree
        from tempfile import mkdtemp

        self.name = f"<{type(model).__name__}>"
        folder = Path(mkdtemp(prefix="nnconv-"))
        self.remove = weakref.finalize(self, rmtree, folder, ignore_errors=True)
        try:
            with about(self.name):
                self.path = _stored(model, folder)
        except BaseException:
            self.remove()
            raise


def _stored(model: object, folder: Path) -> Path:
    try:
        if callable(read := getattr(model, "read", None)):
            if isinstance(read(0), str):
                raise OptionError("the file is open as text; open it with 'rb'")
            model = read()
        if isinstance(model, bytearray | memoryview):
            model = bytes(model)
        for format in formats.FORMATS.values():
            if stored := format.store(model, folder):
                return stored
        if isinstance(model, bytes):
            path = folder / "model"
            path.write_bytes(model)
            return path
    except NnconvError:
        raise
    except Exception as error:  # each framework has errors of its own
        raise ModelError(f"cannot write it to a temporary file: {error!r}") from error
    raise OptionError(
        "this is no model that nnconv takes: give a path, bytes, a binary file object, "
        "an onnx.ModelProto or a Keras model"
    )
