"""ONNX. The `onnx` package takes most of a second to import, so only rare paths use it."""
