"""Tied weights, such as an embedding that is also the last layer's kernel.

ncnn's layers cannot share an array, and MemoryData copies its own on every run. So both layers
store it, but as float16 where that loses nothing, as in models that were trained in 16 bits.
"""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from nnconv.ir import FLOAT32, Graph
from nnconv.tensor import Tensor
from nnconv.tensor.half import rounded

_LEAST_ELEMENTS = _BAND_ELEMENTS = 2**18
_TOLERANCE = 2.0**-20
"""Of a row's largest number. Float16 lacks the last digits of the very smallest bfloat16s."""


def halved_tied_weights(graph: Graph) -> set[Tensor]:
    """The tensors to store as float16 even without `--fp16`."""
    copies: dict[Hashable, list[tuple[str, Tensor]]] = {}
    for layer in graph:
        for tensor, tagged, _, stored in layer.attrs.get("weights", ()):
            is_plain = tagged and stored is None and tensor.dtype == FLOAT32
            if is_plain and len(tensor.shape) == 2 and tensor.size >= _LEAST_ELEMENTS:
                copies.setdefault(tensor.identity(), []).append((layer.op.name, tensor))
    halved: set[Tensor] = set()
    for users in copies.values():
        is_tied = len(users) > 1 and any(kind == "Embed" for kind, _ in users)
        if is_tied and _fits_half(users[0][1]):
            halved.update(tensor for _, tensor in users)
    return halved


def _fits_half(table: Tensor) -> bool:
    rows, width = table.shape
    step = max(_BAND_ELEMENTS // width, 1)
    for start in range(0, rows, step):
        band = table.slice(0, range(start, min(start + step, rows))).numpy()
        with np.errstate(invalid="ignore"):
            errors = np.abs(rounded(band) - band).max(1)
        if not (errors <= _TOLERANCE * np.abs(band).max(1)).all():
            return False
    return True
