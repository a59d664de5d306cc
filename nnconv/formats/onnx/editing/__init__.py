"""What editing needs to know about ONNX, whose nodes may also be added to any other format."""
