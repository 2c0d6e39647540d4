"""Arithmetic on buffers and numbers, as Python's operators and `mx.nd.add` and its kin need it."""

import functools
from numbers import Real

import numpy as np

from symbind.graph.types import FLOAT16, Array, DType
from symbind.ops.attributes import to_text
from symbind.ops.primitives import convert
from symbind.ops.shared.arithmetic import fits_float16
from symbind.runtime.buffer import Buffer, as_numbers, submit
from symbind.runtime.eager import tape
from symbind.runtime.eager.imperative import note, run_operator

Operand = Buffer | float

# On floats these are the operators' own definitions. They start sooner than a program does, and on
# large arrays they are bound by memory, as a kernel is.
_UFUNCS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}

# Each test, and the one that gives the same answer with its operands swapped.
SWAPPED_TESTS = {
    "greater": "lesser",
    "greater_equal": "lesser_equal",
    "lesser": "greater",
    "lesser_equal": "greater_equal",
} | {name: name for name in ("equal", "not_equal", "logical_and", "logical_or", "logical_xor")}


_PLAIN_POWERS = (0.5, 1, 2, 3)


class Number(Buffer):
    """A Python number, as an operand."""

    __slots__ = ()


def is_number(value: object) -> bool:
    return isinstance(value, float | int | np.bool_ | Real)


def combine(name: str, lhs: Operand, rhs: Operand, out: Buffer | None = None) -> Buffer:
    """The operator `broadcast_{name}`, where one side may be a number.

    The number takes the array's element type. It is an input, not an attribute, so that a new value
    needs no new program.
    """
    outs = None if out is None else [out]
    array, other = (lhs, rhs) if isinstance(lhs, Buffer) else (rhs, lhs)
    assert isinstance(array, Buffer)
    if not isinstance(other, Buffer):
        kind = array.values.dtype.kind
        # Here the number itself matters: a small power multiplies, and integers compare exactly.
        is_plain_power = (
            name == "power" and array is lhs and (kind != "f" or other in _PLAIN_POWERS)
        )
        if is_plain_power or (name in SWAPPED_TESTS and kind != "f"):
            form = name if array is lhs else SWAPPED_TESTS[name]
            attrs = {"scalar": to_text(as_numbers(other))}
            return run_operator(f"_{form}_scalar", [array], attrs, outs)[0]
        if kind == "b":
            (counts,) = run_operator("Cast", [array], {"dtype": "int64"})
            lhs, rhs = (counts, other) if array is lhs else (other, counts)
            return combine(name, lhs, rhs, out)
        if array.values.dtype == FLOAT16 and not fits_float16(other):
            (wide,) = run_operator("Cast", [array], {"dtype": "float32"})
            result = combine(name, *((wide, other) if array is lhs else (other, wide)))
            return run_operator("Cast", [result], {"dtype": "float16"}, outs)[0]
    is_on_host = array.storage.ctx.device_type != "gpu"
    if not (is_on_host and name in _UFUNCS and _suits_ufunc(array.values, other, out)):
        return run_operator(f"broadcast_{name}", _buffers(lhs, rhs, array), {}, outs)[0]
    if not tape.follows([array, other] if isinstance(other, Buffer) else [array]):
        return _apply_ufunc(name, lhs, rhs, array, out)
    inputs = _buffers(lhs, rhs, array)
    tape.require_recordable(name, inputs, outs or ())
    return note(f"broadcast_{name}", inputs, {}, _apply_ufunc(name, lhs, rhs, array, out))


def _buffers(lhs: Operand, rhs: Operand, like: Buffer) -> list[Buffer]:
    return [x if isinstance(x, Buffer) else _constant(x, like) for x in (lhs, rhs)]


def _suits_ufunc(values: Array, *others: Operand | None) -> bool:
    for x in others:
        if isinstance(x, Buffer) and (x.shape != values.shape or x.values.dtype != values.dtype):
            return False
    return values.dtype.kind == "f"


def _apply_ufunc(name: str, lhs: Operand, rhs: Operand, like: Buffer, out: Buffer | None) -> Buffer:
    a, b = (
        x.values if isinstance(x, Buffer) else _scalar(x, like.values.dtype) for x in (lhs, rhs)
    )
    result = out or Buffer.allocate(like.type, like.storage.ctx)
    compute = functools.partial(_quietly, _UFUNCS[name], a, b, result.values)
    submit(compute, [x for x in (lhs, rhs) if isinstance(x, Buffer)], [result], name)
    return result


@np.errstate(all="ignore")
def _quietly(ufunc: np.ufunc, *arrays: Array) -> None:
    ufunc(*arrays)


def _scalar(number: float, dtype: DType) -> Array:
    if isinstance(number, float | int) and dtype.kind == "f" and -6e4 < number < 6e4:
        return np.array(number, dtype)  # It overflows no float, so `convert` has nothing to add.
    return convert(as_numbers(number), dtype)


def _constant(number: float, like: Buffer) -> Buffer:
    values = _scalar(number, like.values.dtype).reshape((1,) * like.values.ndim)
    return Number.adopt(values, like.storage.ctx)
