"""The part of ONNX Runtime's tools that libraries import merely to run a model."""
