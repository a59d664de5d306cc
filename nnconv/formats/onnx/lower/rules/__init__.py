"""How each core op becomes ONNX nodes, in the model's opset. Importing this registers them."""

from nnconv.formats.onnx.lower.rules import (  # noqa: F401
    draws,
    element_types,
    elementwise,
    integer_layers,
    movement,
    normalization,
    packed,
    quantization,
    recurrent,
    resize,
    weighted,
)
