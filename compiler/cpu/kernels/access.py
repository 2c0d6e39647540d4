"""Emits loads and stores of vectors.

With a `count`, which is less than the lanes, only so many are in memory; the others load as zero.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from symbind.compiler.cpu.kernels.lanes import (
    INDEX,
    WORD,
    Lanes,
    call_function,
    lane_pointer,
    mangled,
    repeat,
    rolled_loop,
    shuffle,
)
from symbind.graph.types import FLOAT32


def pointer_to(builder: Any, type_: Any, start: Any, offset: Any | None = None) -> Any:
    """A pointer to `type_`, `offset` bytes past `start`, which is an address or a pointer."""
    convert = builder.inttoptr if start.type == WORD else builder.bitcast
    raw = convert(start, cgutils.voidptr_t)
    return builder.bitcast(
        raw if offset is None else builder.gep(raw, [offset]), type_.as_pointer()
    )


def opaque(builder: Any, pointer: Any) -> Any:
    """The same pointer, at no cost. LLVM cannot tell, and so loads through it anew."""
    return builder.asm(ir.FunctionType(pointer.type, [pointer.type]), "", "=r,0", [pointer], True)


def entry_of(builder: Any, table: Any, index: Any) -> Any:
    """One of the words at an address."""
    return builder.load(builder.gep(pointer_to(builder, WORD, table), [index]))


def first_lanes(builder: Any, count: Any, lanes: int) -> Any:
    """A mask of the first `count` lanes, for a count below `lanes`."""
    positions = ir.Constant(ir.VectorType(INDEX, lanes), list(range(lanes)))
    return builder.icmp_signed("<", positions, repeat(builder, builder.trunc(count, INDEX), lanes))


def load_adjacent(builder: Any, vector: Any, start: Any, count: Any = None) -> Any:
    source = pointer_to(builder, vector, start)
    if count is None:
        return builder.load(source, align=1)
    arguments = [source, INDEX(1), first_lanes(builder, count, vector.count), vector(None)]
    return call_function(builder, f"llvm.masked.load.{mangled(vector)}.p0", vector, arguments)


def load_floats(builder: Any, lanes: int, start: Any, offset: Any) -> Lanes:
    place = pointer_to(builder, ir.VectorType(ir.FloatType(), lanes), start, offset)
    return Lanes(builder, builder.load(place, align=1), FLOAT32)


def store_adjacent(builder: Any, value: Any, start: Any, count: Any = None) -> None:
    if count is None:
        builder.store(value, pointer_to(builder, value.type, start), align=1)
        return
    # A plain store for each bit of the count, as masked stores are slow on many processors.
    place = pointer_to(builder, value.type.element, start)
    while half := value.type.count // 2:
        low, high = (shuffle(builder, value, value, range(at, at + half)) for at in (0, half))
        stored = builder.and_(count, WORD(half))
        with builder.if_then(is_stored := cgutils.is_true(builder, stored)):
            store_adjacent(builder, low, place)
        value, place = builder.select(is_stored, high, low), builder.gep(place, [stored])


def load_strided(builder: Any, vector: Any, start: Any, stride: Any, count: Any = None) -> Any:
    def element(lane: Any) -> Any:
        return builder.load(pointer_to(builder, vector.element, start, builder.mul(lane, stride)))

    if count is None:
        value = vector(ir.Undefined)
        for lane in range(vector.count):
            value = builder.insert_element(value, element(WORD(lane)), INDEX(lane))
        return value
    staged = cgutils.alloca_once_value(builder, vector(None))
    with rolled_loop(builder, count) as lane:
        builder.store(element(lane), lane_pointer(builder, staged, lane))
    return builder.load(staged)


def store_strided(builder: Any, value: Any, start: Any, stride: Any, count: Any = None) -> None:
    def put(element: Any, lane: Any) -> None:
        builder.store(element, pointer_to(builder, element.type, start, builder.mul(lane, stride)))

    if count is None:
        for lane in range(value.type.count):
            put(builder.extract_element(value, INDEX(lane)), WORD(lane))
        return
    staged = cgutils.alloca_once_value(builder, value)
    with rolled_loop(builder, count) as lane:
        put(builder.load(lane_pointer(builder, staged, lane)), lane)
