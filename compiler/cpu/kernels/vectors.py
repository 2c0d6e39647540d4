"""The vocabulary of generated loops: vectors as numba values, and intrinsics on them.

Besides the functions here, each name in `OPERATIONS` can be imported from this module.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import int64, types
from numba.core import cgutils
from numba.extending import models, register_model

from symbind.compiler.cpu.kernels import access
from symbind.compiler.cpu.kernels.lanes import INDEX, WORD, Lanes, element_type, repeat, shuffle
from symbind.compiler.cpu.kernels.operations import OPERATIONS
from symbind.graph.types import BOOL, UINT8, DType
from symbind.native.intrinsics import intrinsic
from symbind.ops.primitives import identity_of

_COMPARISONS = ("equal", "not_equal", "less", "less_equal")


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, element: DType, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(f"{element.name}x{lanes}")


class Operand(types.Type):  # type: ignore[misc]
    """An array in a block of a loop. Along a row it is "adjacent", "strided" or "repeated".

    The destination of a reduction names the operation that `combine`s its elements.
    """

    def __init__(self, dtype: str, along_row: str, lanes: int, combine: str = "") -> None:
        self.vector = Vector(np.dtype(dtype), lanes)
        self.along_row, self.combine = along_row, combine
        super().__init__(f"{along_row} {self.vector} {combine}")

    @property
    def stored(self) -> Any:
        """The LLVM type of a vector in memory."""
        element = self.vector.element
        return ir.VectorType(element_type(UINT8 if element == BOOL else element), self.vector.lanes)


class _Place(NamedTuple):
    start: Any
    row_stride: Any
    column_stride: Any


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(element_type(vector.element), vector.lanes))


@register_model(Operand)
class _OperandModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, operand: Operand) -> None:
        super().__init__(manager, operand, ir.ArrayType(WORD, len(_Place._fields)))


@intrinsic
def operand(_: Any, kind: Any, starts: Any, steps: Any, index: Any) -> Any:
    """`operand(Operand(...), starts, steps, i)` is the i-th operand of a block."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        def word(table: Any, at: int) -> Any:
            return builder.load(access.pointer_to(builder, WORD, table, WORD(8 * at)))

        i = index.literal_value
        words = word(values[1], i), word(values[2], 2 * i), word(values[2], 2 * i + 1)
        return cgutils.pack_array(builder, words)

    return kind.instance_type(kind, starts, steps, index), generate


def _locate(builder: Any, kind: Operand, value: Any, row: Any, column: Any) -> tuple[Any, Any]:
    """A pointer to an element, and the stride from it along its row."""
    place = _Place(*cgutils.unpack_tuple(builder, value))
    known = {"adjacent": WORD(kind.vector.element.itemsize), "repeated": WORD(0)}
    stride = known.get(kind.along_row, place.column_stride)
    offset = builder.add(builder.mul(row, place.row_stride), builder.mul(column, stride))
    return access.pointer_to(builder, kind.stored.element, place.start, offset), stride


def _load(kind: Operand, builder: Any, value: Any, row: Any, column: Any, count: Any = None) -> Any:
    start, stride = _locate(builder, kind, value, row, column)
    if kind.along_row == "adjacent":
        loaded = access.load_adjacent(builder, kind.stored, start, count)
    elif kind.along_row == "strided":
        loaded = access.load_strided(builder, kind.stored, start, stride, count)
    else:
        loaded = repeat(builder, builder.load(start), kind.vector.lanes)
    is_bool = kind.vector.element == BOOL
    return Lanes(builder, loaded, UINT8).compare("!=", 0).value if is_bool else loaded


def _store(
    kind: Operand, builder: Any, value: Any, row: Any, column: Any, vector: Any, count: Any = None
) -> None:
    start, stride = _locate(builder, kind, value, row, column)
    x = Lanes(builder, vector, kind.vector.element)
    if kind.along_row == "repeated":
        x = _combine_lanes(x, OPERATIONS[kind.combine])
    stored = x.convert("zext", UINT8).value if x.dtype == BOOL else x.value
    if kind.along_row == "adjacent":
        access.store_adjacent(builder, stored, start, count)
    elif kind.along_row == "strided":
        access.store_strided(builder, stored, start, stride, count)
    else:
        builder.store(builder.extract_element(stored, INDEX(0)), start)


def _emitting(emit: Callable[..., Any], kind: Operand) -> Callable[..., Any]:
    return lambda context, builder, signature, values: emit(kind, builder, *values)


@intrinsic
def load(_: Any, kind: Any, row: Any, column: Any) -> Any:
    return kind.vector(kind, int64, int64), _emitting(_load, kind)


@intrinsic
def load_part(_: Any, kind: Any, row: Any, column: Any, count: Any) -> Any:
    return kind.vector(kind, int64, int64, int64), _emitting(_load, kind)


@intrinsic
def store(_: Any, kind: Any, row: Any, column: Any, vector: Any) -> Any:
    """To a "repeated" operand, it stores all lanes combined."""
    return types.none(kind, int64, int64, vector), _emitting(_store, kind)


@intrinsic
def store_part(_: Any, kind: Any, row: Any, column: Any, vector: Any, count: Any) -> Any:
    return types.none(kind, int64, int64, vector, int64), _emitting(_store, kind)


def _combine_lanes(x: Lanes, combine: Callable[[Lanes, Lanes], Lanes]) -> Lanes:
    while (half := x.count // 2) > 0:
        parts = (shuffle(x.builder, x.value, x.value, range(at, at + half)) for at in (0, half))
        x = combine(*map(x.like, parts))
    return x


@intrinsic
def empty_total(_: Any, kind: Any) -> Any:
    """What a reduction into this operand starts from."""

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        dtype = kind.vector.element
        zeros = Lanes(builder, context.get_value_type(kind.vector)(None), dtype)
        return zeros.lift(identity_of(kind.combine, dtype)).value

    return kind.vector(kind), generate


@intrinsic
def first(_: Any, chosen: Any, others: Any, count: Any) -> Any:
    """`first(a, b, count)` has `count` lanes from `a`, and the rest from `b`."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.select(access.first_lanes(builder, values[2], chosen.lanes), *values[:2])

    return chosen(chosen, others, int64), generate


@functools.cache
def __getattr__(name: str) -> Any:
    if name not in OPERATIONS:
        raise AttributeError(name)

    def definition(_: Any, *operands: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            unpacked = zip(cgutils.unpack_tuple(builder, values[0]), operands, strict=True)
            return OPERATIONS[name](*(Lanes(builder, v, t.element) for v, t in unpacked)).value

        dtype = BOOL if name in _COMPARISONS else operands[-1].element
        dtype = np.dtype(name.partition("to_")[2] or dtype)
        return Vector(dtype, operands[0].lanes)(types.StarArgTuple.from_types(operands)), generate

    definition.__name__ = name
    return intrinsic(definition)
