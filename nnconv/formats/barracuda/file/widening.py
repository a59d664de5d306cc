"""Turns the constants of a half-precision file back into float32 as the model runs.

A Load gives a tensor of the file's weight type. Burst asserts, or misreads the bytes, when a layer
mixes it with a float32 one, and the reference worker rounds the layer's result to half.
"""

from __future__ import annotations

from collections.abc import Sequence

from nnconv.formats.backend.naming import UniqueNames
from nnconv.formats.barracuda.file.records import Fields, LayerRecord

_FIRST_CELL = Fields(pad=(0,) * 4, pool=(1,) * 4, stride=(1,) * 4)


def with_widened_constants(
    layers: Sequence[LayerRecord], any_input: str, names: UniqueNames
) -> list[LayerRecord]:
    """Where(cell, k, k) is k in the type of `cell`, and the one layer that takes mixed types."""
    operands = {name for layer in layers for name in layer.inputs}
    constants = [layer.name for layer in layers if layer.kind == "Load" and layer.name in operands]
    if not constants:
        return list(layers)
    wide = {name: names.claim(f"{name}/float32") for name in constants}
    cell = names.claim(f"{any_input}/first_cell")
    result = [LayerRecord(cell, "StridedSlice", _FIRST_CELL, [any_input], ())]
    for layer in layers:
        name = layer.name
        result.append(layer._replace(inputs=[wide.get(x, x) for x in layer.inputs]))
        if name in wide:
            result.append(LayerRecord(wide[name], "Where", Fields(), [cell, name, name], ()))
    return result
