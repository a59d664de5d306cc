"""What `nnconv ops` says of ONNX."""

from __future__ import annotations

from nnconv.formats.onnx import source  # noqa: F401
from nnconv.formats.onnx.lift.registry import OP_RULES
from nnconv.formats.onnx.target import TARGET
from nnconv.ops import CORE_OPS


def supported() -> dict[str, list[str]]:
    return {
        "From ONNX: ops": ["Constant", *[n for n, rule in OP_RULES.items() if rule.converts]],
        "To ONNX: core ops with nodes of their own": [
            op.name for op in TARGET.ops if op.name in CORE_OPS
        ],
    }
