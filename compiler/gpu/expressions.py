"""Each elementwise primitive as an expression in CUDA Python.

numba widens what it computes on, and the simulator's NumPy scalars do not. Every result is
therefore converted to its type, and every literal too.
"""

from collections.abc import Sequence

import numpy as np

from symbind.graph import DType
from symbind.graph.types import BOOL, FLOAT16, FLOAT32, FLOAT64, UINT64

# Primitives of floats that NVIDIA's libdevice has, with its names for them.
LIBDEVICE = {"power": "pow"} | {
    name: name
    for name in (
        *("floor", "ceil", "trunc", "rint", "fmod", "sqrt", "cbrt", "erf", "lgamma"),
        *("exp", "expm1", "log", "log1p", "sin", "cos", "tan", "asin", "acos", "atan"),
        *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    )
}

# A kernel that calls one of these holds it as an inner function, which numba inlines.
_WHOLE_POWER = """\
def whole_power(base, exponent):
    result = uint64(1)
    while exponent:
        if exponent & uint64(1):
            result *= base
        base *= base
        exponent >>= uint64(1)
    return result
"""
# Cuts float64 to float32's digits, with the last one set if any were lost: no new tie can arise.
_ROUNDED_TO_ODD = """\
def rounded_to_odd(x):
    bits, dropped = libdevice.double_as_longlong(x), int64(2**29 - 1)
    return libdevice.longlong_as_double((bits | ((bits & dropped) + dropped)) & ~dropped)
"""
_HELPERS = {"whole_power(": _WHOLE_POWER, "rounded_to_odd(": _ROUNDED_TO_ODD}

_SHIFT_FITS = "uint64({b}) < uint64({bits})"
_FLOOR_IS_LOWER = "{a} % {b} != 0 and ({a} < 0) != ({b} < 0)"

# By name, or by name and kind of operand. {T} is the operands' type, and {f} libdevice's suffix.
_TEMPLATES: dict[str | tuple[str, str], str] = {
    "negative": "-{a}",
    "absolute": "-{a} if {a} < {T}(0) else {a}",
    ("absolute", "f"): "abs({a})",
    "sign": "{T}(1) if {a} > {T}(0) else {T}(-1) if {a} < {T}(0) else {a}",
    "relu": "{T}(0) if {a} < {T}(0) else {a}",
    "sigmoid": "{T}(1) / ({T}(1) + libdevice.exp{f}(-{a}))",
    "add": "{a} + {b}",
    "subtract": "{a} - {b}",
    "multiply": "{a} * {b}",
    ("divide", "f"): "{a} / {b}",
    ("divide", "u"): "{a} // {b} if {b} else {T}(0)",
    ("divide", "i"): "{a} * {b} if -1 <= {b} <= 0 else {a} // {b} + {T}(" + _FLOOR_IS_LOWER + ")",
    ("fmod", "u"): "{a} % {b} if {b} else {T}(0)",
    ("fmod", "i"): "0 if -1 <= {b} <= 0 else {a} % {b} - {b} * {T}(" + _FLOOR_IS_LOWER + ")",
    ("power", "u"): "whole_power(uint64({a}), uint64({b}))",
    ("power", "i"): (
        "whole_power(uint64({a}), uint64({b})) if {b} >= 0 or {a} == 1 or {a} == -1 else uint64(0)"
    ),
    "maximum": "{a} if {a} >= {b} or {a} != {a} else {b}",
    "minimum": "{a} if {a} <= {b} or {a} != {a} else {b}",
    "equal": "{a} == {b}",
    "not_equal": "{a} != {b}",
    "less": "{a} < {b}",
    "less_equal": "{a} <= {b}",
    "invert": "~{a}",
    ("invert", "b"): "not {a}",
    "bitwise_and": "{a} & {b}",
    "bitwise_or": "{a} | {b}",
    "bitwise_xor": "{a} ^ {b}",
    "shift_left": "{a} << {b} if " + _SHIFT_FITS + " else {T}(0)",
    ("shift_right", "u"): "{a} >> {b} if " + _SHIFT_FITS + " else {T}(0)",
    ("shift_right", "i"): "{a} >> ({b} if " + _SHIFT_FITS + " else {T}({bits} - 1))",
    "where": "{b} if {a} else {c}",
}
_TEMPLATES |= {
    (name, "f"): f"libdevice.{function}{{f}}({{operands}})" for name, function in LIBDEVICE.items()
}

_TO_INT64 = (
    "int64(0) if {a} != {a} else int64(2**63 - 1) if {a} >= {T}(2.0**63) "
    "else int64(-(2**63)) if {a} <= {T}(-(2.0**63)) else int64({a})"
)
_TO_UINT64 = (
    "uint64(2**64 - 1) if {a} >= {T}(2.0**64) else uint64({a}) if {a} > {T}(0) else uint64(0)"
)


def stored_as(dtype: DType) -> DType:
    """Kernels only move and convert float16, so they see it as its bits."""
    return np.dtype(np.int16) if dtype == FLOAT16 else dtype


def with_helpers(lines: Sequence[str]) -> list[str]:
    """The body of a kernel, after the functions that its expressions call."""
    needed = [text for call, text in _HELPERS.items() if any(call in line for line in lines)]
    return [*"".join(needed).splitlines(), *lines]


def type_name(dtype: DType) -> str:
    return "bool_" if dtype == BOOL else stored_as(dtype).name


def expression(name: str, operands: Sequence[str], given: DType, result: DType) -> str:
    """The primitive `name` on variables, of which the first has the type `given`."""
    if name.startswith("to_"):
        return _cast(operands[0], given, result)
    text = (_TEMPLATES.get((name, given.kind)) or _TEMPLATES[name]).format(
        **dict(zip("abc", operands, strict=False)),
        operands=", ".join(operands),
        T=type_name(given),
        f="f" if given == FLOAT32 else "",
        bits=8 * given.itemsize,
    )
    return f"{type_name(result)}({text})"


def _cast(value: str, given: DType, result: DType) -> str:
    if given == FLOAT16:
        return _cast(f"libdevice.half2float({value})", FLOAT32, result)
    if result == FLOAT16:
        value = f"rounded_to_odd({value})" if given == FLOAT64 else value
        return f"libdevice.float2half_rn(float32({value}))"
    if result == BOOL:
        return f"{value} != {type_name(given)}(0)"
    if given.kind == "f" and result.kind != "f":
        value = (_TO_UINT64 if result == UINT64 else _TO_INT64).format(a=value, T=type_name(given))
    return f"{type_name(result)}({value})"
