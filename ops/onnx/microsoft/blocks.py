"""Weights of 2, 4 or 8 bits, with a scale for each block. The lowest bits of a byte come first."""

import math

from symbind.base import MXNetError
from symbind.graph.types import UINT8
from symbind.ops import primitives as P
from symbind.ops.definition import AnyType
from symbind.ops.onnx.indexing import gather
from symbind.ops.onnx.microsoft.definition import Off, microsoft_operator, plus
from symbind.ops.onnx.products import matmul
from symbind.ops.primitives import Tensor


def _unpacked(x: Tensor, bits: int, count: int) -> Tensor:
    """The first `count` numbers in each row of bytes."""
    if bits not in (2, 4, 8):
        raise MXNetError(f"bits must be 2, 4 or 8, not {bits}")
    numbers: Tensor = (x[..., None] >> P.iota(8 // bits, UINT8) * bits) & 2**bits - 1
    return numbers.reshape(*x.shape[:-1], x.shape[-1] * 8 // bits)[..., :count]


@microsoft_operator("MatMulNBits", ignored=("accuracy_level",))
def matmul_n_bits(
    a: Tensor,
    b: AnyType,
    scales: Tensor,
    zeros: AnyType | None = None,
    groups: AnyType | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    weight_prepacked: Off = "0",
) -> Tensor:
    """`b` holds N rows of K weights. `groups` gives each of the K its block, if out of order."""
    blocks = -(-K // block_size)
    step = P.widen(scales).reshape(N, blocks, 1)
    zero = P.full((N, blocks), 2 ** (bits - 1), UINT8)
    if zeros is not None:
        zero = zeros.reshape(N, zeros.size // N)
        zero = _unpacked(zero, bits, blocks) if zeros.dtype == UINT8 else zero
    codes = b.reshape(N, blocks, b.size // (N * blocks))
    is_packed = b.dtype == zero.dtype == UINT8 and 2 * codes.shape[-1] == block_size
    if bits == 4 and is_packed and groups is None and a.shape[-1:] == (K,):
        rows = P.widen(a).reshape(math.prod(a.shape[:-1]), K)
        y = P.nibble_matmul(rows, codes, step.reshape(N, blocks), zero)
        return plus(y.reshape(*a.shape[:-1], N), bias).astype(a.dtype)
    numbers, zero = _unpacked(codes, bits, block_size), zero.astype(step.dtype).reshape(*step.shape)
    if groups is not None:
        numbers = numbers.reshape(N, blocks * block_size, 1)[:, :K]
        step, zero = (gather(x, groups[:K], axis=1) for x in (step, zero))
    weights = (numbers.astype(step.dtype) - zero) * step
    weights = weights.reshape(N, math.prod(weights.shape[1:]))[:, :K]
    return plus(matmul(P.widen(a), weights.mT), bias).astype(a.dtype)


@microsoft_operator("GatherBlockQuantized")
def gather_block_quantized(
    data: AnyType,
    indices: AnyType,
    scales: Tensor,
    zeros: AnyType | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    unpacked: bool = False,
) -> Tensor:
    """With `unpacked`, the file has a four-bit type, and each number is in a byte of its own."""
    rows, blocked = (P.axis_index(axis, data.ndim) for axis in (gather_axis, quantize_axis))
    if rows == blocked or (not unpacked and blocked != data.ndim - 1):
        raise MXNetError(f"blocks along the axis {blocked} are not supported for this data")
    axis = blocked + (indices.ndim - 1) * (blocked > rows)

    def chosen(x: Tensor, count: int) -> Tensor:
        x = gather(x, indices, axis=rows)
        return (x if unpacked else _unpacked(x, bits, count)).astype(step.dtype)

    step = P.widen(gather(scales, indices, axis=rows))
    numbers = chosen(data, data.shape[-1] * 8 // bits)
    block = P.iota(numbers.shape[axis]) / block_size
    if zeros is not None:
        numbers -= P.take(chosen(zeros, step.shape[axis]), block, axis)
    elif not unpacked:
        numbers -= 2 ** (bits - 1)
    return (numbers * P.take(step, block, axis)).astype(scales.dtype)
