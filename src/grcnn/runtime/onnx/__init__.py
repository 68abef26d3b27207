"""Running ONNX files, without torch."""
