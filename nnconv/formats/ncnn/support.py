"""What `nnconv ops` says of ncnn."""

from __future__ import annotations

from nnconv.formats.ncnn.lift import rules  # noqa: F401
from nnconv.formats.ncnn.lift.registry import LAYER_RULES
from nnconv.formats.ncnn.target import TARGET
from nnconv.ops import CORE_OPS


def supported() -> dict[str, list[str]]:
    direct = {name for name, op in CORE_OPS.items() if op in TARGET.ops}
    decomposed = {match for rule in TARGET.rules for match in rule.matches}
    indirect = {name for name, op in CORE_OPS.items() if op.expand or op in decomposed} - direct
    return {
        "From ncnn: layers (others pass through to ncnn)": ["Input", *LAYER_RULES],
        "To ncnn: core ops with layers of their own": list(direct),
        "To ncnn: core ops decomposed into others": list(indirect),
    }
