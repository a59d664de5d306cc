"""The name of the .bin that goes with a .param file."""

from __future__ import annotations

from pathlib import Path


def weights_beside(param: Path) -> Path:
    """Where the weights are written: M.PARAM has M.BIN."""
    return param.with_suffix(".BIN" if param.suffix.isupper() else ".bin")


def find_weights(param: Path) -> Path:
    """Where they are read from. A file from a system that ignores case may have either suffix."""
    usual = weights_beside(param)
    other = usual.with_suffix(usual.suffix.swapcase())
    return other if other.is_file() and not usual.exists() else usual
