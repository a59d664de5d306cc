"""Model formats. Each is imported only when it is used, since start-up decides small models."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path

from nnconv.errors import OptionError, did_you_mean
from nnconv.formats.interface import SourceFormat, TargetFormat

TARGET_SUFFIXES = {"ncnn": ".param", "onnx": ".onnx", "barracuda": ".nn"}


def source_format(name: str) -> SourceFormat:
    return import_module(f"nnconv.formats.{name}.source")


def read_ahead(path: Path) -> None:
    """Start the slow part of reading a source, if its name suggests one, before other imports."""
    if path.suffix.lower() in (".h5", ".hdf5", ".keras"):
        from nnconv.formats.keras.file.hdf5_process import library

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
