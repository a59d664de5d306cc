"""Nodes that an ONNX to ONNX conversion copies as they are."""
