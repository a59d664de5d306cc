"""Where ncnn on ARM uses Winograd's convolution, which is the least exact in float16."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any


def winograd_tile(weight_shape: Sequence[int], conv: Mapping[str, Any]) -> int:
    """The side of the tiles in which ncnn computes a convolution, or 0 if it does so plainly."""
    outputs, inputs, *kernel = weight_shape
    if kernel != [3, 3] or max(inputs, outputs) < 16:
        return 0
    if conv["group"] > 1 or {*conv["strides"], *conv["dilations"]} != {1}:
        return 0
    return 6 if max(inputs, outputs) <= 128 else 4 if min(inputs, outputs) >= 16 else 2
