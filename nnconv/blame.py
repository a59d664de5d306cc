"""Lays a fault at the door of the plug-in that caused it, with its own file and line."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

from nnconv.errors import NnconvError, PassError

_NOT_PLUG_INS = {"nnconv", "google", "h5py", "networkx", "numpy", "onnx", *sys.stdlib_module_names}


def is_built_in(function: Callable[..., Any]) -> bool:
    return (getattr(function, "__module__", None) or "").startswith("nnconv.")


def blame(what: str, error: BaseException, function: Callable[..., Any] | None = None) -> PassError:
    """The error to raise from `error`. If no line of a plug-in ran, it points at `function`."""
    failure = located(error, function)
    failure.args = (f"{what} failed: {failure.args[0]}",)
    return failure


def located(error: BaseException, function: Callable[..., Any] | None = None) -> PassError:
    """The same words, with the plug-in's file and line unless they are there already."""
    cause = str(error) if isinstance(error, NnconvError) else repr(error)
    known = error.place if isinstance(error, PassError) else ""
    place = "" if known else place_of(error, function)
    failure = PassError(f"{cause} ({place})" if place else cause)
    failure.place = known or place
    return failure


@contextmanager
def blaming(
    what: str,
    function: Callable[..., Any] | None = None,
    but: tuple[type[Exception], ...] = (),
) -> Iterator[None]:
    """Blame whatever the block raises, `but` the errors that speak for themselves."""
    try:
        yield
    except but:
        raise
    except (Exception, SystemExit) as error:
        raise blame(what, error, function) from error


def place_of(error: BaseException, function: Callable[..., Any] | None = None) -> str:
    """The last line of the plug-in that ran, or nothing if the fault is nnconv's own."""
    if isinstance(error, SyntaxError) and error.filename and Path(error.filename).is_file():
        return f"{error.filename}, line {error.lineno}"
    if frames := plug_in_frames(error):
        frame, line = frames[-1]
        return f"{frame.f_code.co_filename}, line {line}"
    if function is None or is_built_in(function):
        return ""
    from inspect import unwrap

    code = getattr(unwrap(function), "__code__", None)
    return f"{code.co_filename}, line {code.co_firstlineno}" if code else ""


def plug_in_frames(error: BaseException) -> list[tuple[FrameType, int]]:
    """Those of the first outside code that nnconv called, but not of the libraries that it uses."""
    from traceback import walk_tb

    def package(frame: FrameType) -> str:
        return str(frame.f_globals.get("__name__")).partition(".")[0]

    def folder(frame: FrameType) -> Path:
        return Path(frame.f_code.co_filename).absolute().parent

    frames = [at for at in walk_tb(error.__traceback__) if package(at[0]) not in _NOT_PLUG_INS]
    return [
        (frame, line)
        for frame, line in frames
        if package(frame) == package(frames[0][0]) or folder(frame) == folder(frames[0][0])
    ]
