"""What native functions need and Python lacks: raw pointers, stack memory and indirect calls."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

Function = TypeVar("Function", bound=Callable[..., Any])

# No reference counts and no division checks: either would link the code to the interpreter.
OPTIONS = {"error_model": "numpy", "_nrt": False}
STACK_ALIGNMENT = 64


def helper(function: Function) -> Function:
    """Make a plain function callable from native functions."""
    decorate = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)
    return cast(Function, decorate(function))


def already_tuned(function: Function) -> Function:
    """Mark a native function that needs no inlining, unrolling or vectorising. It compiles fast."""
    vars(function)["is_tuned"] = True
    return function


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """numba's `intrinsic`, with constant arguments visible as literals."""
    return cast(Callable[..., Any], extending.intrinsic(prefer_literal=True)(definition))


@intrinsic
def pointer(_: Any, address: Any, dtype: Any) -> Any:
    """`pointer(address, np.float32)` can be indexed like an array, with no checks."""
    result = types.CPointer(dtype.instance_type)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(types.int64, dtype), generate


@intrinsic
def advance(_: Any, start: Any, count: Any) -> Any:
    """`advance(pointer, count)` points `count` elements further on."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.gep(arguments[0], [arguments[1]])

    return start(start, types.int64), generate


@intrinsic
def address_of(_: Any, start: Any) -> Any:
    """The address that a pointer holds."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.ptrtoint(arguments[0], ir.IntType(64))

    return types.int64(start), generate


@intrinsic
def copy_bytes(_: Any, target: Any, source: Any, count: Any) -> Any:
    """C's `memcpy`, between addresses."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        target, source = (builder.inttoptr(x, cgutils.voidptr_t) for x in arguments[:2])
        cgutils.raw_memcpy(builder, target, source, arguments[2], 1)

    return types.none(*[types.int64] * 3), generate


@intrinsic
def clear_bytes(_: Any, target: Any, count: Any) -> Any:
    """C's `memset`, with zeros."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        cgutils.memset(builder, builder.inttoptr(arguments[0], cgutils.voidptr_t), arguments[1], 0)

    return types.none(types.int64, types.int64), generate


@intrinsic
def stack(_: Any, dtype: Any, count: Any) -> Any:
    """`stack(np.int64, 16)` points to uninitialised memory that lasts until the caller returns."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        element = context.get_data_type(dtype.instance_type)
        memory = cgutils.alloca_once(builder, element, size=count.literal_value)
        memory.align = STACK_ALIGNMENT
        return memory

    return types.CPointer(dtype.instance_type)(dtype, count), generate


@intrinsic
def call(_: Any, address: Any, *arguments: Any) -> Any:
    """`call(address, a, b)` calls C's `int64 f(int64, int64)`, with any number of arguments."""
    word = ir.IntType(64)
    packed = types.UniTuple(types.int64, len(arguments)) if arguments else types.Tuple(())

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        function = ir.FunctionType(word, [word] * len(arguments))
        target = builder.inttoptr(values[0], function.as_pointer())
        return builder.call(target, cgutils.unpack_tuple(builder, values[1], len(arguments)))

    return types.int64(types.int64, packed), generate


@intrinsic
def read(_: Any, record: Any, address: Any) -> Any:
    """`read(Record, address)` loads a NamedTuple whose fields are consecutive int64 words."""
    fields = record.instance_class._fields
    result = types.NamedUniTuple(types.int64, len(fields), record.instance_class)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        words = context.get_value_type(result)
        return builder.load(builder.inttoptr(arguments[1], words.as_pointer()))

    return result(record, types.int64), generate


@intrinsic
def array(_: Any, address: Any, dtype: Any, shape: Any) -> Any:
    """`array(address, np.float32, (rows, columns))` is a row-major array that owns no memory."""
    result = types.Array(dtype.instance_type, len(shape), "C")

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        element = context.get_data_type(result.dtype)
        size = ir.IntType(64)(context.get_abi_sizeof(element))
        extents, strides = cgutils.unpack_tuple(builder, arguments[2]), [size]
        for extent in extents[:0:-1]:
            strides.insert(0, builder.mul(strides[0], extent))
        made = context.make_array(result)(context, builder)
        data = builder.inttoptr(arguments[0], element.as_pointer())
        context.populate_array(
            made, data=data, shape=extents, strides=strides, itemsize=size, meminfo=None
        )
        return made._getvalue()

    return result(types.int64, dtype, types.UniTuple(types.int64, len(shape))), generate
