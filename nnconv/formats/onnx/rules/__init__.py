"""One rule for each ONNX op, in every opset. Importing this registers them."""

from nnconv.formats.onnx.rules import (  # noqa: F401
    control,
    elementwise,
    grids,
    linear,
    normalization,
    norms,
    recurrent,
    reductions,
    resize,
    sequences,
    shapes,
    slicing,
    windows,
)
