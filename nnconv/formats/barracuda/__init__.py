"""Unity Barracuda's .nn files. Every tensor is float, with the axes N, H, W, C."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path

from nnconv.formats.interface import Format, imported, lazy


def _detect(path: Path, head: bytes) -> bool:
    """It starts with its version and no magic number. The reader names one that it lacks."""
    version = rb"(?s).\0{7}" if path.suffix.lower() == ".nn" else rb"[\x10-\x14]\0{7}"
    return bool(re.match(version, head))


FORMAT = Format(
    "barracuda",
    "Barracuda",
    suffixes=[".nn"],
    detect=_detect,
    read=lazy("nnconv.formats.barracuda.file.reader.read"),
    lift=lazy("nnconv.formats.barracuda.lift.lifting.lift"),
    supported=lazy("nnconv.formats.barracuda.lift.lifting.supported"),
    target=partial(imported, "nnconv.formats.barracuda.lower.lowering.TARGET"),
    lower=lazy("nnconv.formats.barracuda.lower.lowering.lower"),
    write=lazy("nnconv.formats.barracuda.file.writer.write"),
)
