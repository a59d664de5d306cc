"""nnconv's own IR as text, with its weights in a file beside it. docs/ir.md describes it."""

from __future__ import annotations

import re
from pathlib import Path

from nnconv.formats.interface import Format, lazy

_FIRST_LINE = rb"(?m)^(model\(version=\d|\w+: *\w+\[.*\] *= *Input\()"


def _detect(path: Path, head: bytes) -> bool:
    return b"\0" not in head and bool(re.search(_FIRST_LINE, head))


FORMAT = Format(
    "text",
    "nnconv's IR",
    suffixes=[".nnir"],
    detect=_detect,
    suspect=lambda path, head: bool(head) and path.suffix.lower() == ".nnir",
    read=lazy("nnconv.formats.text.file.reader.read"),
    lift=lazy("nnconv.formats.text.lift.lifting.lift"),
)
