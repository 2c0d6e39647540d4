"""ONNX Runtime's own operators, as "onnx.com.microsoft.Attention" and so on.

Its optimisers and quantisers write them into files. Each is restated with the standard operators,
and the compiler fuses it again.
"""

from symbind.ops.onnx.microsoft import attention, blocks, fused, normalization, quantized, recurrent

__all__ = ["attention", "blocks", "fused", "normalization", "quantized", "recurrent"]
