"""How each core op becomes ONNX nodes, in the model's opset. Importing this registers them."""

from nnconv.formats.onnx.lower.rules import (  # noqa: F401
    draws,
    element_types,
    elementwise,
    movement,
    normalization,
    quantization,
    recurrent,
    resize,
    weighted,
)
