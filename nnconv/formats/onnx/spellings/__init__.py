"""How each core op becomes ONNX nodes, in the model's opset. Importing this registers them."""

from nnconv.formats.onnx.spellings import elementwise, movement, weighted  # noqa: F401
