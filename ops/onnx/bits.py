"""Operators on the bits of numbers: other readings of them, bfloat16, and GGUF's blocks."""

import math
from typing import Literal

import numpy as np

from symbind.base import MXNetError
from symbind.graph import DType, TensorType
from symbind.graph.types import BOOL, FLOAT16, FLOAT32, FLOAT64, INT8, INT32, UINT8, Array
from symbind.ops import primitives as P
from symbind.ops.attributes import Ints
from symbind.ops.definition import AnyType
from symbind.ops.onnx.definition import onnx_operator
from symbind.ops.primitives import Tensor

Format = Literal[
    "gguf:q4_0", "gguf:q4_1", "gguf:q5_0", "gguf:q5_1", "gguf:q8_0", "gguf:iq4_nl", "gguf:mxfp4"
]

_BLOCK = 32
_BLOCK_BYTES = {"q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34}
_BLOCK_BYTES |= {"iq4_nl": 18, "mxfp4": 17}
_CODEBOOKS = {
    "iq4_nl": (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113),
    "mxfp4": (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12),
}


@onnx_operator("BitCast", dtypes=lambda to: {"output": to})
def bit_cast(x: AnyType, *, to: DType) -> Tensor:
    if to.itemsize != x.dtype.itemsize:
        raise MXNetError(f"{x.dtype.name} and {to.name} differ in width")
    if "f" not in (x.dtype.kind, to.kind) or to == x.dtype:
        return x.astype(to)

    def reread(values: Array) -> list[Array]:
        return [values.view(to).copy()]

    return P.on_host(reread, [x], [TensorType(x.shape, to)])[0]


@onnx_operator("RoundToBfloat16", dtypes=lambda: {"output": FLOAT32})
def round_to_bfloat16(x: AnyType) -> Tensor:
    """Not one of ONNX's: it is the Cast to bfloat16, whose values are held as float32."""
    exact = x.astype(FLOAT64)
    spread = exact * (2.0**45 + 1)  # Veltkamp's splitting keeps 53 - 45 bits.
    coarse = 1.5 * 2.0 ** (52 - 133)  # A sum with this has the spacing of the subnormal numbers.
    rounded = P.where(abs(exact) < 2.0**-126, exact + coarse - coarse, spread - (spread - exact))
    y = P.where(P.equal(exact, 0) | (abs(exact) > 2.0**128), exact, rounded).astype(FLOAT32)
    return P.custom_gradient(y, [x], lambda grad: [grad.astype(x.dtype)])


def _half_at(blocks: Tensor, at: int) -> Tensor:
    """The float16 in two bytes of each block."""
    code = blocks[:, at : at + 1].astype(INT32) + blocks[:, at + 1 : at + 2].astype(INT32) * 256
    return bit_cast(code.astype(np.uint16), to=FLOAT16).astype(FLOAT32)


@onnx_operator("DequantizePacked", dtypes=lambda output_dtype: {"output": output_dtype})
def dequantize_packed(
    x: AnyType, *, format: Format, shape: Ints, output_dtype: DType = FLOAT32
) -> Tensor:
    """The formats with blocks of 32. A block has its scale first, and its numbers last."""
    kind, count = format.removeprefix("gguf:"), math.prod(shape) // _BLOCK
    if x.dtype != UINT8 or shape[-1] % _BLOCK or x.shape != (count * _BLOCK_BYTES[kind],):
        raise MXNetError(f"these are not the bytes of a tensor of shape {shape} in {format}")
    blocks = x.reshape(count, _BLOCK_BYTES[kind])
    numbers = P.concatenate([blocks[:, -16:] & 15, blocks[:, -16:] >> 4], 1)
    if kind.startswith("q5"):
        fifth = (blocks[:, -20:-16, None] >> P.iota(8, UINT8) & 1).astype(BOOL)
        numbers = P.where(fifth.reshape(count, _BLOCK), numbers + 16, numbers)
    if kind in _CODEBOOKS:
        numbers = P.take(P.constant(_CODEBOOKS[kind]), numbers)
    values = (blocks[:, 2:].astype(INT8) if kind == "q8_0" else numbers).astype(FLOAT32)
    values -= {"q4_0": 8, "q5_0": 16}.get(kind, 0)
    if kind == "mxfp4":
        values *= P.take(P.constant(2.0 ** np.arange(-128, 128), FLOAT32), blocks[:, :1])
    else:
        values *= _half_at(blocks, 0)
    values = values + _half_at(blocks, 2) if kind.endswith("_1") else values
    return values.reshape(*shape).astype(output_dtype)
