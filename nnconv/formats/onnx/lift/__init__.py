"""From ONNX's own layers to core ops."""
