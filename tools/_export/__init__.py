"""Networks as ONNX models, and the checks that the two agree."""
