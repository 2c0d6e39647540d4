"""A vector of LLVM values that does arithmetic as NumPy does, by emitting instructions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from symbind.graph.types import BOOL, FLOAT32, FLOAT64, DType

WORD = ir.IntType(64)
INDEX = ir.IntType(32)


def element_type(dtype: DType) -> Any:
    """The type of a lane. Float16 is only ever moved or converted, so it travels as its bits."""
    floats = {FLOAT32: ir.FloatType(), FLOAT64: ir.DoubleType()}
    return floats.get(dtype) or ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)


def mangled(type_: Any) -> str:
    """How the name of an overloaded LLVM intrinsic spells a type."""
    if isinstance(type_, ir.VectorType):
        return f"v{type_.count}{type_.element.intrinsic_name}"
    return str(type_.intrinsic_name)


def call_function(builder: Any, name: str, result: Any, arguments: Sequence[Any]) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def shuffle(builder: Any, first: Any, second: Any, picks: Sequence[int]) -> Any:
    mask = ir.Constant(ir.VectorType(INDEX, len(picks)), list(picks))
    return builder.shuffle_vector(first, second, mask)


def repeat(builder: Any, scalar: Any, count: int) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, count), ir.Undefined)
    return shuffle(builder, builder.insert_element(empty, scalar, INDEX(0)), empty, [0] * count)


@contextmanager
def rolled_loop(builder: Any, count: Any) -> Iterator[Any]:
    """Emit a loop over `range(count)` that LLVM will neither unroll nor vectorise."""
    with cgutils.for_range(builder, count) as loop:
        yield loop.index
        last = builder.block
    module = builder.module
    hints = ["llvm.loop.unroll.disable"], ["llvm.loop.isvectorized", INDEX(1)]
    identity = ir.MDValue(module, (), name=str(len(module.metadata)))
    identity.operands = (identity, *map(module.add_metadata, hints))
    last.terminator.set_metadata("llvm.loop", identity)


@dataclass(frozen=True, eq=False)
class Lanes:
    """No operation is contracted or reordered, so a value that two kernels compute is the same."""

    builder: Any
    value: Any
    dtype: DType

    @property
    def count(self) -> int:
        return int(self.value.type.count)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    def like(self, value: Any, dtype: DType | None = None) -> Lanes:
        return Lanes(self.builder, value, self.dtype if dtype is None else dtype)

    def vector_type(self, dtype: DType) -> Any:
        return ir.VectorType(element_type(dtype), self.count)

    def lift(self, other: Lanes | float) -> Lanes:
        """A Python number, in every lane."""
        if isinstance(other, Lanes):
            return other
        number = float(self.dtype.type(other)) if self.is_float else int(other)
        return self.like(ir.Constant(self.value.type, [number] * self.count))

    def emit(self, instruction: str, other: Lanes | float) -> Lanes:
        return self.like(getattr(self.builder, instruction)(self.value, self.lift(other).value))

    def intrinsic(self, name: str, *others: Lanes | float) -> Lanes:
        values = [self.value, *(self.lift(other).value for other in others)]
        function = f"llvm.{name}.{mangled(self.value.type)}"
        return self.like(call_function(self.builder, function, self.value.type, values))

    def times_plus(self, factor: Lanes | float, addend: Lanes | float) -> Lanes:
        """`self * factor + addend`, in one instruction where the processor has it."""
        return (
            self.intrinsic("fmuladd", factor, addend) if self.is_float else self * factor + addend
        )

    def convert(self, instruction: str, dtype: DType) -> Lanes:
        return self.like(
            getattr(self.builder, instruction)(self.value, self.vector_type(dtype)), dtype
        )

    def bits_as(self, dtype: DType) -> Lanes:
        return self.convert("bitcast", dtype)

    def compare(self, relation: str, other: Lanes | float) -> Lanes:
        if self.is_float:
            emit = self.builder.fcmp_unordered if relation == "!=" else self.builder.fcmp_ordered
        else:
            emit = (
                self.builder.icmp_signed if self.dtype.kind == "i" else self.builder.icmp_unsigned
            )
        return self.like(emit(relation, self.value, self.lift(other).value), BOOL)

    def choose(self, if_true: Lanes | float, if_false: Lanes | float) -> Lanes:
        model = next(x for x in (if_true, if_false) if isinstance(x, Lanes))
        choices = model.lift(if_true).value, model.lift(if_false).value
        return model.like(self.builder.select(self.value, *choices))

    def each(self, function: Callable[..., Any], *others: Lanes) -> Lanes:
        """Apply a function of LLVM scalars to one lane at a time."""
        builder = self.builder
        result = cgutils.alloca_once(builder, self.value.type)
        with rolled_loop(builder, WORD(self.count)) as lane:
            scalars = [builder.extract_element(x.value, lane) for x in (self, *others)]
            builder.store(function(*scalars), lane_pointer(builder, result, lane))
        return self.like(builder.load(result))

    def __add__(self, other: Lanes | float) -> Lanes:
        return self.emit("fadd" if self.is_float else "add", other)

    def __sub__(self, other: Lanes | float) -> Lanes:
        return self.emit("fsub" if self.is_float else "sub", other)

    def __mul__(self, other: Lanes | float) -> Lanes:
        return self.emit("fmul" if self.is_float else "mul", other)

    def __truediv__(self, other: Lanes | float) -> Lanes:
        return self.emit("fdiv", other)

    def __rsub__(self, other: float) -> Lanes:
        return self.lift(other) - self

    def __rtruediv__(self, other: float) -> Lanes:
        return self.lift(other) / self

    def __neg__(self) -> Lanes:
        return self.like(self.builder.fneg(self.value)) if self.is_float else 0 - self

    def __abs__(self) -> Lanes:
        return self.intrinsic("fabs") if self.is_float else (self < 0).choose(-self, self)

    def __and__(self, other: Lanes | float) -> Lanes:
        return self.emit("and_", other)

    def __or__(self, other: Lanes | float) -> Lanes:
        return self.emit("or_", other)

    def __xor__(self, other: Lanes | float) -> Lanes:
        return self.emit("xor", other)

    def __lshift__(self, other: Lanes | float) -> Lanes:
        return self.emit("shl", other)

    def __rshift__(self, other: Lanes | float) -> Lanes:
        return self.emit("ashr" if self.dtype.kind == "i" else "lshr", other)

    def __lt__(self, other: Lanes | float) -> Lanes:
        return self.compare("<", other)

    def __gt__(self, other: Lanes | float) -> Lanes:
        return self.compare(">", other)


def folded(
    builder: Any, count: Any, starts: Sequence[Lanes], step: Callable[..., Sequence[Lanes]]
) -> list[Lanes]:
    """A loop that keeps values in registers: `step(index, *values)` gives the next ones."""
    return carried(rolled_loop(builder, count), starts, step)


def carried(
    loop: AbstractContextManager[Any], starts: Sequence[Lanes], step: Callable[..., Sequence[Lanes]]
) -> list[Lanes]:
    """The same through any loop, which gives the index."""
    slots = [cgutils.alloca_once_value(x.builder, x.value) for x in starts]

    def values() -> list[Lanes]:
        return [x.like(x.builder.load(slot)) for x, slot in zip(starts, slots, strict=True)]

    with loop as index:
        for x, slot in zip(step(index, *values()), slots, strict=True):
            x.builder.store(x.value, slot)
    return values()


def combined(x: Lanes, combine: Callable[[Lanes, Lanes], Lanes], count: int = 1) -> Lanes:
    """All lanes in so many, by halves."""
    while (half := x.count // 2) >= count:
        parts = (shuffle(x.builder, x.value, x.value, range(at, at + half)) for at in (0, half))
        x = combine(*map(x.like, parts))
    return x


def transposed(square: Sequence[Lanes]) -> list[Lanes]:
    """First within each 128 bits, where shuffles are cheapest, and then between those parts."""
    lanes = len(square)
    side = min(16 // square[0].dtype.itemsize, lanes)
    rows = [x for at in range(0, lanes, side) for x in _zipped(square[at : at + side], 1)]
    for at in range(side):
        rows[at::side] = _zipped(rows[at::side], side)
    return rows


def _zipped(rows: Sequence[Lanes], unit: int) -> Sequence[Lanes]:
    """Transposes each square of items of `unit` lanes, by log2(rows) perfect shuffles."""
    lanes, half, span = rows[0].count, len(rows) // 2, len(rows) * unit
    low = [
        at + item // 2 * unit + item % 2 * lanes + lane
        for at in range(0, lanes, span)
        for item in range(len(rows))
        for lane in range(unit)
    ]
    zips = low, [pick + span // 2 for pick in low]
    for _ in range(half.bit_length()):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [a.like(shuffle(a.builder, a.value, b.value, z)) for a, b in pairs for z in zips]
    return rows


def lane_pointer(builder: Any, vector_pointer: Any, index: Any) -> Any:
    element = vector_pointer.type.pointee.element
    return builder.gep(builder.bitcast(vector_pointer, element.as_pointer()), [index])
