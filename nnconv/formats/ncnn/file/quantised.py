"""Tells the layers that work on quantised numbers."""

from __future__ import annotations

from collections.abc import Mapping

from nnconv.formats.interface import Quantised
from nnconv.formats.ncnn.file.layouts import QUANTISATION_IDS
from nnconv.formats.ncnn.file.vocabulary import Param
from nnconv.ir import Node


def is_quantised(kind: str, params: Mapping[int, Param]) -> bool:
    return kind in QUANTISATION_IDS and bool(params.get(QUANTISATION_IDS[kind]))


def quantised_part(node: Node) -> Quantised | None:
    if not is_quantised(node.op.name, node.attrs.get("params", {})):
        return None
    return Quantised.WEIGHTS if node.op.name == "Embed" else Quantised.ACTIVATIONS
