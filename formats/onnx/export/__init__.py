"""Primitives as an ONNX model.

`decompositions` restates the primitives that ONNX lacks, `translation` turns the others into a
graph of `values`, `fusions` joins some of those, `measures` computes free extents from the shapes
of the inputs, and `writer` stores it.
"""
