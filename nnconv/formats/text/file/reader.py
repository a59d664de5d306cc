"""The text as a source."""

from __future__ import annotations

from pathlib import Path

from nnconv.errors import ModelError
from nnconv.formats.interface import ReadOptions
from nnconv.formats.text.file.parser import parse_text
from nnconv.ir import Graph
from nnconv.limits import MAX_DESCRIPTION_BYTES


def read(path: Path, options: ReadOptions) -> Graph:
    if path.stat().st_size > MAX_DESCRIPTION_BYTES:
        raise ModelError(f"it is larger than the limit of {MAX_DESCRIPTION_BYTES:,} bytes")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ModelError(f"line {line}: it is not UTF-8 text") from None
    return parse_text(text, None, path)
