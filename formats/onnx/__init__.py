"""ONNX files, to graphs of layers and back. Most modules here need the `onnx` package."""
