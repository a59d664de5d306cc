"""Between the bytes of ONNX files and ONNX's own layers. Nothing here knows a core op."""
