"""How each core op becomes ncnn layers. Importing this registers them."""

from nnconv.formats.ncnn.layers import (  # noqa: F401
    activations,
    arithmetic,
    linear,
    movement,
    normalization,
    powers,
    reductions,
    repeats,
    resize,
    selection,
    windows,
)
