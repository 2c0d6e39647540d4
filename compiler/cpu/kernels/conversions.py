"""Conversions between element types, as `symbind.ops.primitives.convert` defines them."""

import numpy as np

from symbind.compiler.cpu.kernels.lanes import Lanes, call_function, mangled
from symbind.graph.types import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT16,
    UINT32,
    UINT64,
    DType,
)

ROUNDER = 1.5 * 2**23  # Adding it leaves the nearest integer in a float32's low bits.
_REBIAS = (127 - 15) << 23  # The difference between the exponent biases of float32 and float16.


def cast(x: Lanes, dtype: DType) -> Lanes:
    if x.dtype == dtype:
        return x
    if x.dtype == FLOAT16:
        return cast(_from_half(x), dtype)
    if dtype == FLOAT16:
        # An integer that float32 would round is beyond float16 either way.
        return _to_half(cast(_rounded_to_odd(x) if x.dtype == FLOAT64 else x, FLOAT32))
    if dtype == BOOL:
        return x.compare("!=", 0)
    grows = dtype.itemsize > x.dtype.itemsize or x.dtype == BOOL
    if x.is_float and dtype.kind == "f":
        return x.convert("fpext" if grows else "fptrunc", dtype)
    if x.is_float:
        return cast(_saturated(x, UINT64 if dtype == UINT64 else INT64), dtype)
    signed = x.dtype.kind == "i"
    if dtype.kind == "f":
        return x.convert("sitofp" if signed else "uitofp", dtype)
    return x.convert(("sext" if signed else "zext") if grows else "trunc", dtype)


def clamp(x: Lanes, dtype: DType) -> Lanes:
    """A float, clipped to the range of a byte and cast. NaN gives 0."""
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = x.compare("==", x).choose(x, 0) if least else x
    # The cast drops the quarter. With a floor of 0, LLVM would take two instructions for one.
    x = (x > least - 0.25).choose(x, least - 0.25)
    return (x < most).choose(x, most).convert("fptosi", INT32).convert("trunc", dtype)


def steps(x: Lanes, zero: Lanes, byte: DType, dtype: DType) -> Lanes:
    """`clamp(rint(x) + zero, byte) - zero`, in float32 or int16."""
    least, most = (x.lift(bound) - zero for bound in (np.iinfo(byte).min, np.iinfo(byte).max))
    x = x.compare("==", x).choose(x, -zero) if byte.kind == "i" else x
    x = (x > least).choose(x, least)
    rounded = (x < most).choose(x, most) + ROUNDER
    return rounded - ROUNDER if dtype == FLOAT32 else rounded.bits_as(INT32).convert("trunc", dtype)


def _saturated(x: Lanes, dtype: DType) -> Lanes:
    result = x.vector_type(dtype)
    kind = "fptosi" if dtype.kind == "i" else "fptoui"
    name = f"llvm.{kind}.sat.{mangled(result)}.{mangled(x.value.type)}"
    return x.like(call_function(x.builder, name, result, [x.value]), dtype)


def _rounded_to_odd(x: Lanes) -> Lanes:
    """Cut to float32's digits, with the last one set if any were lost: no new tie can arise."""
    bits, dropped = x.bits_as(INT64), (1 << 29) - 1
    return ((bits | ((bits & dropped) + dropped)) & ~dropped).bits_as(FLOAT64)


def _from_half(x: Lanes) -> Lanes:
    """In integer arithmetic, as not every processor converts float16."""
    bits = x.like(x.value, UINT16).convert("zext", UINT32)
    magnitude = bits & 0x7FFF
    normal = (magnitude << 13) + _REBIAS
    subnormal = (magnitude.convert("sitofp", FLOAT32) * 2.0**-24).bits_as(UINT32)
    finite = (magnitude < 0x0400).choose(subnormal, normal)
    unsigned = (magnitude < 0x7C00).choose(finite, normal + _REBIAS)
    return (unsigned | (bits & 0x8000) << 16).bits_as(FLOAT32)


def _to_half(x: Lanes) -> Lanes:
    """Rounds to nearest, with halves to even."""
    size = abs(x)
    bits = size.bits_as(UINT32)
    normal = (bits - _REBIAS + 0x0FFF + (bits >> 13 & 1)) >> 13
    # Float32's spacing just above 0.5 is that of float16's subnormals, so the sum rounds for us.
    subnormal = (size + 0.5).bits_as(UINT32) - int(np.float32(0.5).view(UINT32))
    finite = (size < 2.0**-14).choose(subnormal, normal)
    special = x.compare("!=", x).choose(bits.lift(0x7E00), 0x7C00)
    unsigned = (size < 2.0**16).choose(finite, special)
    return (unsigned | x.bits_as(UINT32) >> 16 & 0x8000).convert("trunc", FLOAT16)
