"""Copies a left operand whose rows are adjacent, as in the gradient of weights, into whole rows.

Read in place, each step of a tile would touch another cache line, often of the same set.
"""

from typing import Any

from llvmlite import ir
from numba import types

from symbind.compiler.cpu.kernels.access import entry_of, load_adjacent, store_adjacent
from symbind.compiler.cpu.kernels.axes import evenly_spaced
from symbind.compiler.cpu.kernels.lanes import WORD, Lanes, transposed
from symbind.compiler.cpu.kernels.records import MAX_BLOCK_DEPTH, MAX_BLOCK_ROWS
from symbind.compiler.cpu.kernels.tiles import prefetch
from symbind.graph.types import FLOAT32
from symbind.native.intrinsics import address_of, helper, intrinsic

_SIDE, _LINE_FLOATS = 8, 16
_STRIDE = 4 * (MAX_BLOCK_DEPTH + _LINE_FLOATS)
TURNED_BYTES = MAX_BLOCK_ROWS * _STRIDE
DEPTH_OFFSETS = MAX_BLOCK_DEPTH + 2 * _SIDE  # The table needs room for its last entry's repeats.


@intrinsic
def _turn_square(_: Any, target: Any, source: Any, offsets: Any, rows: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        (target, source, offsets, rows), vector = values, ir.VectorType(ir.FloatType(), _SIDE)

        def column(k: int, count: Any) -> Lanes:
            start = builder.add(source, entry_of(builder, offsets, WORD(k)))
            return Lanes(builder, load_adjacent(builder, vector, start, count), FLOAT32)

        with builder.if_else(builder.icmp_signed(">=", rows, WORD(_SIDE))) as branches:
            for branch, count in zip(branches, (None, rows), strict=True):
                with branch:
                    for row, x in enumerate(transposed([column(k, count) for k in range(_SIDE)])):
                        store_adjacent(builder, x.value, builder.add(target, WORD(row * _STRIDE)))

    return types.none(*[types.int64] * 4), generate


@helper
def turn(target: int, source: int, rows: int, depth: int, row_offsets: Any, offsets: Any) -> None:
    """Afterwards, both tables describe the copy."""
    for k in range(depth, depth + 2 * _SIDE):
        offsets[k] = offsets[depth - 1]
    for k in range(0, depth, _SIDE):
        for row in range(0, rows, _SIDE):
            if row % _LINE_FLOATS == 0:
                for later in range(k + _SIDE, k + 2 * _SIDE):
                    prefetch(source + offsets[later] + 4 * row)
            place = target + row * _STRIDE + 4 * k
            _turn_square(place, source + 4 * row, address_of(offsets) + 8 * k, rows - row)
    evenly_spaced(offsets, depth, 4)
    evenly_spaced(row_offsets, rows, _STRIDE)
