"""From core ops to ONNX's own layers."""
