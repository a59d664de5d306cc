"""Tells the nodes that work on quantised numbers."""

from __future__ import annotations

from nnconv.formats.interface import Quantised
from nnconv.ir import Node

_OF_WEIGHTS = ("DequantizeLinear", "QuantizeLinear", "MatMulNBits", "GatherBlockQuantized")
_PREFIXES = ("QLinear", "DynamicQuantize", "QGemm", "QAttention", "QEmbed")


def quantised_part(node: Node) -> Quantised | None:
    name = node.op.name.removeprefix("com.microsoft.")
    if name == "QuantizeLinear" and any(x.const is None for x in node.inputs):
        return Quantised.ACTIVATIONS
    if name.startswith(_PREFIXES):
        return Quantised.ACTIVATIONS
    if name in ("Cast", "Gather") and node.inputs and (table := node.inputs[0].const):
        return Quantised.WEIGHTS if table.dtype == "int8" and len(table.shape) == 2 else None
    return Quantised.WEIGHTS if name in _OF_WEIGHTS or "Integer" in name else None
