"""Adds multiples of some patches to others. A patch is a few lines of floats, kept in registers."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils

from symbind.compiler.cpu.kernels.access import entry_of, load_adjacent, pointer_to, store_adjacent
from symbind.compiler.cpu.kernels.lanes import WORD, Lanes, carried, repeat, rolled_loop
from symbind.compiler.cpu.kernels.masks import set_bits
from symbind.compiler.cpu.kernels.staging import function_of
from symbind.graph.types import FLOAT32


class Additions(NamedTuple):
    """`sums[r] += factors[r, k] * terms[k]`, for each row r and each bit k of its mask.

    The sums may overlap.
    """

    rows: Any
    masks: Any
    factors: Any
    row_stride: Any
    bit_stride: Any
    terms: Any
    term_offsets: Any
    term_line_stride: Any
    sums: Any
    sum_offsets: Any
    sum_line_stride: Any


def patch_adder(lanes: int, lines: int, width: int) -> Callable[..., int]:
    """The `add` function of a `Patch` of this shape. It takes `Additions`."""
    vector = ir.VectorType(ir.FloatType(), lanes)

    def emit(builder: Any, job: Additions) -> None:
        zeros = Lanes(builder, vector(None), FLOAT32)

        def places(start: Any, offset: Any, line_stride: Any) -> Iterator[tuple[Any, Any]]:
            """Of each vector, the address, and the count of its floats if it is not whole."""
            line = pointer_to(builder, vector, start, offset)
            for _ in range(lines):
                for at in range(0, width, lanes):
                    count = WORD(width - at) if width - at < lanes else None
                    yield pointer_to(builder, vector, line, WORD(4 * at)), count
                line = pointer_to(builder, vector, line, line_stride)

        def load(place: tuple[Any, Any]) -> Lanes:
            return zeros.like(load_adjacent(builder, vector, *place))

        def add(k: Any, *totals: Lanes) -> list[Lanes]:
            factor = pointer_to(builder, vector.element, factors, builder.mul(k, job.bit_stride))
            x = zeros.like(repeat(builder, builder.load(factor), lanes))
            terms = places(job.terms, entry_of(builder, job.term_offsets, k), job.term_line_stride)
            return list(map(x.times_plus, map(load, terms), totals))

        with rolled_loop(builder, job.rows) as row:
            mask, offset = (entry_of(builder, x, row) for x in (job.masks, job.sum_offsets))
            with builder.if_then(cgutils.is_true(builder, mask)):
                factors = builder.add(job.factors, builder.mul(row, job.row_stride))
                homes = list(places(job.sums, offset, job.sum_line_stride))
                totals = carried(set_bits(builder, mask), [zeros] * len(homes), add)
                for home, total in zip(homes, totals, strict=True):
                    store_adjacent(builder, (load(home) + total).value, *home)

    return function_of(Additions, emit)
