"""One rule for each ONNX op, in every opset. Importing this registers them."""

from nnconv.formats.onnx.lift.rules import (  # noqa: F401
    attention,
    control,
    elementwise,
    extensions,
    gathers,
    grids,
    linear,
    norms,
    numerics,
    quantised,
    recurrent,
    reductions,
    refused,
    resize,
    sequences,
    shapes,
    slicing,
    unpooling,
    windows,
)
