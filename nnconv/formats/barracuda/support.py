"""What `nnconv ops` says of Barracuda."""

from __future__ import annotations

from nnconv.formats.barracuda.lift import rules  # noqa: F401
from nnconv.formats.barracuda.lift.registry import LAYER_RULES
from nnconv.formats.barracuda.target import TARGET


def supported() -> dict[str, list[str]]:
    return {
        "From Barracuda: layers": ["Load", *LAYER_RULES],
        "To Barracuda: core ops with layers of their own": [op.name for op in TARGET.ops],
    }
