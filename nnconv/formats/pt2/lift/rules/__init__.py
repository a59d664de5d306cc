"""The rules for ATen's ops, both as exported and as decomposed. Importing this registers them."""

from nnconv.formats.pt2.lift.rules import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    creation,
    gathers,
    linear,
    normalization,
    numbers,
    recurrent,
    reductions,
    resize,
    shapes,
    sliding,
)
