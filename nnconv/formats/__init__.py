"""The table of formats. Of each, only a small `__init__` is imported until it is used."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnconv.blame import blaming
from nnconv.errors import NnconvError, OptionError, PassError, did_you_mean
from nnconv.formats import barracuda, espresso, keras, ncnn, onnx, pt2, text
from nnconv.formats.interface import Format
from nnconv.installed import load_installed, may_register

if TYPE_CHECKING:
    from nnconv.ir import Graph, Target

_BUILT_IN = (
    ncnn.FORMAT,
    keras.FORMAT,
    pt2.FORMAT,
    espresso.FORMAT,
    onnx.FORMAT,
    barracuda.FORMAT,
    text.FORMAT,
)
"""Files are detected in this order, so those with a magic number come first."""

FORMATS = {format.name: format for format in _BUILT_IN}
DEFAULT_TARGET = ncnn.FORMAT
INTERCHANGE = onnx.FORMAT
"""A model with no runtime of its own runs in this format, and edits add nodes of it."""
TEXT = text.FORMAT
"""The IR's own. It also stands for a graph that was built by hand, or is lifted already."""


def register_format(format: Format) -> None:
    """Add a source, a target, or both."""
    if not may_register(FORMATS, format.name):
        return
    if any(format.name == own.name for own in _BUILT_IN):
        raise PassError(f"the format name {format.name!r} is taken")
    is_target = format.target and format.write and format.suffixes
    if not is_target and (format.target or format.write or not format.read):
        raise PassError(
            f"the format {format.name!r} needs `read`, or all of `target`, `write` and `suffixes`"
        )
    for other in targets() if is_target else ():
        if other.name != format.name and other.suffixes[0] == format.suffixes[0]:
            raise PassError(f"the suffix {format.suffixes[0]!r} is taken by {other.name}")
    functions = {step: own for step, own in format._asdict().items() if callable(own)}
    blamed: Any = {step: _blaming(format.name, step, own) for step, own in functions.items()}
    FORMATS[format.name] = format._replace(**blamed)


def _blaming(name: str, step: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def blamed(*args: Any) -> Any:
        what = f"`{step}` of the format {name!r}"
        with blaming(what, function, but=(NnconvError, OSError, MemoryError)):
            return function(*args)

    return blamed


def every_format() -> Iterator[Format]:
    """Those of installed plug-ins come last, and load only if the caller gets that far."""
    known = list(FORMATS.values())
    yield from known
    load_installed()
    yield from list(FORMATS.values())[len(known) :]


def targets() -> list[Format]:
    return [format for format in FORMATS.values() if format.target]


def source_format(graph: Graph) -> Format:
    name = graph.info.source_format
    return FORMATS[name] if name and not graph.is_lifted else TEXT


def target_format(name: str) -> Format:
    for format in every_format():
        if format.target and format.name == name:
            return format
    hint = did_you_mean(name, [format.name for format in targets()])
    raise OptionError(f"there is no target {name!r}.{hint}")


def target(name: str) -> Target:
    make = target_format(name).target
    assert make is not None
    return make()


def written_as(path: Path) -> Format | None:
    """The target that has this suffix."""
    suffix = path.suffix.lower()
    return next((own for own in every_format() if own.target and own.suffixes[0] == suffix), None)


def target_name(path: Path) -> str:
    if format := written_as(path):
        return format.name
    known = ", ".join(f"{format.suffixes[0]} for {format.name}" for format in targets())
    raise OptionError(f"cannot tell the format of {str(path)!r} from its suffix; use {known}")


def read_ahead(path: Path) -> None:
    for format in FORMATS.values():
        if format.read_ahead and path.suffix.lower() in format.suffixes:
            format.read_ahead(path)


def listed(words: Iterable[str], conjunction: str) -> str:
    *first, last = words
    return f"{', '.join(first)} {conjunction} {last}" if first else last
