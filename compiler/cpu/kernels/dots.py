"""Tiles of integer products. In each lane, a step multiplies the numbers in two 32-bit words.

None of these instructions saturates, so all give the same sums.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from symbind.compiler.cpu.kernels.lanes import Lanes, call_function, element_type
from symbind.compiler.cpu.kernels.tiles import Step, tile_multiplier
from symbind.graph import DType

# LLVM's names, by the type of the left numbers. The right ones are signed.
_FUNCTIONS = {
    ("sse2", "int16"): "llvm.x86.sse2.pmadd.wd",
    ("avx2", "int16"): "llvm.x86.avx2.pmadd.wd",
    ("avx512bw", "int16"): "llvm.x86.avx512.pmaddw.d.512",
    ("avxvnni", "uint8"): "llvm.x86.avx512.vpdpbusd.256",
    ("avx512vnni", "uint8"): "llvm.x86.avx512.vpdpbusd.512",
    ("dotprod", "int8"): "llvm.aarch64.neon.sdot.v4i32.v16i8",
}


def word_multiplier(
    feature: str, left: str, lanes: int, heights: Sequence[int], held: int
) -> Callable[..., Any]:
    return tile_multiplier("int32", lanes, heights, held, step_of(feature, left))


def step_of(feature: str, left: str) -> Step:
    """With no `feature` of the processor, it runs on any."""
    if feature:
        return functools.partial(_native_step, np.dtype(left), _FUNCTIONS[feature, left])
    return functools.partial(_portable_step, np.dtype(left))


def _native_step(dtype: DType, function: str, x: Lanes, weight: Lanes, total: Lanes) -> Lanes:
    builder, sums = total.builder, total.value.type
    numbers = ir.VectorType(element_type(dtype), total.count * 4 // dtype.itemsize)
    operands = [builder.bitcast(words.value, numbers) for words in (x, weight)]
    if dtype.itemsize == 1:
        return total.like(call_function(builder, function, sums, [total.value, *operands]))
    return total + total.like(call_function(builder, function, sums, operands))


def _portable_step(dtype: DType, x: Lanes, weight: Lanes, total: Lanes) -> Lanes:
    bits = 8 * dtype.itemsize
    for shift in range(0, 32, bits):
        a, b = ((words << shift) >> 32 - bits for words in (x, weight))
        total += (a & 2**bits - 1 if dtype.kind == "u" else a) * b
    return total
