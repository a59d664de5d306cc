"""Runs ONNX files: in onnxruntime, and from the user's program."""
