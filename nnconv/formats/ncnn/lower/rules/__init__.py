"""How each core op becomes ncnn layers. Importing this registers them."""

from nnconv.formats.ncnn.lower.rules import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    gather,
    grids,
    linear,
    movement,
    normalization,
    packed,
    powers,
    quantization,
    recurrent,
    reductions,
    repeats,
    resize,
    selection,
    windows,
)
