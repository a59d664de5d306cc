"""Model formats. Each is imported only when it is used, since start-up decides small models."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnconv.errors import OptionError, did_you_mean
from nnconv.formats.interface import SourceFormat, TargetFormat

if TYPE_CHECKING:
    from nnconv.ir import Graph, Node

TARGET_SUFFIXES = {"ncnn": ".param", "onnx": ".onnx", "barracuda": ".nn"}


def source_format(name: str) -> SourceFormat:
    return import_module(f"nnconv.formats.{name}.source")


def attributes_of(graph: Graph, node: Node) -> dict[str, Any]:
    """As users know them. A source that keeps them in another form has its own `attributes_of`."""
    own = getattr(source_format(graph.info.source_format), "attributes_of", None)
    return own(graph, node) if own else node.attrs


def read_ahead(path: Path) -> None:
    """Start the slow part of reading a source, if its name suggests one, before other imports."""
    if path.suffix.lower() in (".h5", ".hdf5", ".keras"):
        from nnconv.formats.keras.hdf5_process import library

        library.read_ahead(path)


def target_format(name: str) -> TargetFormat:
    if name not in TARGET_SUFFIXES:
        raise OptionError(f"there is no target {name!r}.{did_you_mean(name, TARGET_SUFFIXES)}")
    return import_module(f"nnconv.formats.{name}.target")


def target_name(path: Path) -> str:
    for name, suffix in TARGET_SUFFIXES.items():
        if path.suffix.lower() == suffix:
            return name
    known = ", ".join(f"{suffix} for {name}" for name, suffix in TARGET_SUFFIXES.items())
    raise OptionError(f"cannot tell the format of {str(path)!r} from its suffix; use {known}")
