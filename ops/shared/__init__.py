"""What MXNet's and ONNX's operators both build from primitives, free of either's conventions."""
