"""What `nnconv ops` says of Espresso."""

from __future__ import annotations

from nnconv.formats.espresso import source  # noqa: F401
from nnconv.formats.espresso.lift.registry import LAYER_RULES


def supported() -> dict[str, list[str]]:
    return {"From Espresso: layers": list(LAYER_RULES)}
