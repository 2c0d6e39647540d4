"""Hands a record of words from one native function to another, by its address."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils

from symbind.compiler.cpu.kernels.access import pointer_to
from symbind.compiler.cpu.kernels.lanes import WORD
from symbind.native.intrinsics import already_tuned, intrinsic

Record = TypeVar("Record", bound=NamedTuple)


@intrinsic
def staged(_: Any, record: Any) -> Any:
    """The address of a copy on the stack."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.ptrtoint(cgutils.alloca_once_value(builder, values[0]), WORD)

    words = types.NamedUniTuple(types.int64, len(record), record.instance_class)
    return types.int64(words), generate


def unstaged(builder: Any, kind: type[Record], address: Any) -> Record:
    words = builder.load(pointer_to(builder, ir.ArrayType(WORD, len(kind._fields)), address))
    return kind._make(cgutils.unpack_tuple(builder, words))


def function_of(kind: type[Record], emit: Callable[[Any, Record], None]) -> Callable[..., int]:
    """A native function of a staged record, whose body `emit(builder, record)` writes."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        emit(builder, unstaged(builder, kind, values[0]))
        return WORD(0)

    @intrinsic
    def body(_: Any, address: Any) -> Any:
        return types.int64(types.int64), generate

    @already_tuned
    def function(address: int) -> Any:
        return body(address)

    return function
