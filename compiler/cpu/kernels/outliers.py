"""Finds the results that Winograd's method has spoilt.

The method mixes all the pixels of a tile, and counts on those outside a window to cancel. They do
so only to within the rounding of the values at the points. So a result is in doubt if it is far
smaller than those values, and all are lost if one of them is not finite.

Sizes are the bits of an absolute value. As integers they order NaN last, and their difference is
nearly a logarithm.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from symbind.compiler.cpu.kernels.access import load_floats
from symbind.compiler.cpu.kernels.lanes import (
    INDEX,
    WORD,
    Lanes,
    call_function,
    mangled,
    repeat,
    rolled_loop,
)
from symbind.compiler.cpu.kernels.records import LOST
from symbind.graph.types import FLOAT32, INT32
from symbind.native.intrinsics import helper, intrinsic, pointer

DOUBLING = 1 << 23  # What a factor of two adds to a size.
OVERFLOWING = int(np.float32(1e36).view(np.int32))  # From here on, a transform may overflow.

# A pixel is quiet if all its channels are this much below the peak of their tile.
QUIET = 8 * DOUBLING
# One sum alone may be that small by chance. So a group of sums of a gradient is judged together, by
# the squares of the bits that each has lost beyond a few. Their total may raise a doubt of 1 or 2.
SLIGHT_BITS, SLIGHT_LOSS = 7, 100
CHANCE_LOSS = 100  # So much of the slight loss of each channel is put down to chance.
GRAVE_BITS, GRAVE_LOSS = 13, 100
FAINT = 3 * DOUBLING  # Sums this far below their neighbours, as of a dead channel, do not count.
# An operand's range is wide if its peak is this many bits above the mean of what is not zero.
_WIDE_BITS = 7
# The peak also stands alone if no more than a few pixels come within these bits of it.
_LONE_BITS, _LONE_PIXELS = 9, 2
_SURVEYED_PIXELS = 1 << 16  # So few that their exponents add up in 32 bits.

Square = Sequence[Sequence[Lanes]]


def _size(x: Lanes) -> Lanes:
    return x.bits_as(INT32) & 0x7FFFFFFF


def _largest(sizes: Iterable[Lanes]) -> Lanes:
    return functools.reduce(lambda a, b: a.intrinsic("smax", b), sizes)


def across_lanes(operation: str, x: Lanes) -> Any:
    """A vector of integers, combined into one word."""
    name = f"llvm.vector.reduce.{operation}.{mangled(x.value.type)}"
    return x.builder.sext(call_function(x.builder, name, INDEX, [x.value]), WORD)


def peak_of(values: Iterable[Lanes], earlier: Lanes | None = None) -> Lanes:
    """In each lane, the largest size."""
    return _largest([*map(_size, values), *([earlier] if earlier else [])])


def loss_of(results: Square, peak: Lanes, usual_bits: int) -> Lanes:
    """In each lane, the squares of the bits that these sums have lost beyond the usual."""
    usual = peak - usual_bits * DOUBLING
    total = usual.convert("sitofp", FLOAT32).lift(0)
    for size in (_size(x) for row in results for x in row):
        lost = (usual.intrinsic("smax", size) - size).convert("sitofp", FLOAT32)
        total = lost.times_plus(lost, total)
    return (total * DOUBLING**-2).convert("fptosi", INT32)


def checking_collector(
    transform: Callable[..., int], lanes: int, tile: tuple[int, int]
) -> Callable[..., int]:
    """Applies `transform`, which gives a vector of each result and returns their points' peak.

    For each panel, it puts in `doubts` the bits of those `wanted` results that may be spoilt. It
    returns whether there are any. Panels are the same in any block, and so the doubts are too.
    """
    find_quiet = _quiet_finder(lanes, tile)

    def collect(
        target: int,
        down: int,
        across: int,
        source: int,
        columns: int,
        panel_width: int,
        wanted: int,
        doubts: int,
    ) -> int:
        start = found = 0
        while start < columns * 4:
            stop, peak = min(start + panel_width * 4, columns * 4), 0
            for offset in range(start, stop, lanes * 4):
                peak = max(peak, transform(target + offset, down, across, source + offset))
            doubt = wanted if peak < OVERFLOWING else wanted | LOST
            while 0 < doubt < LOST and start < stop:
                doubt &= find_quiet(target + start, down, across, peak - QUIET)
                start += lanes * 4
            pointer(doubts, np.int64)[0] = doubt
            start, doubts, found = stop, doubts + 8, found | doubt
        return found

    return collect


def _quiet_finder(lanes: int, tile: tuple[int, int]) -> Callable[..., Any]:
    """`find_quiet(start, down, across, limit)` has a bit for each pixel of a tile of results.

    The bit is set if a whole vector of its channels is smaller than `limit`.
    """

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        start, down, across, limit = values
        limits = Lanes(builder, repeat(builder, builder.trunc(limit, INDEX), lanes), INT32)

        def sizes() -> Iterator[Lanes]:
            for i, j in np.ndindex(tile):
                offset = builder.add(builder.mul(down, WORD(i)), builder.mul(across, WORD(j)))
                yield _size(load_floats(builder, lanes, start, offset))

        # Nearly always, some one channel is loud enough in every pixel.
        least = functools.reduce(lambda a, b: a.intrinsic("smin", b), sizes())
        dips = builder.bitcast((least < limits).value, ir.IntType(lanes))
        found = cgutils.alloca_once_value(builder, WORD(0))
        with builder.if_then(builder.icmp_unsigned("==", dips, dips.type(-1)), likely=False):
            bits = ((x < limits).choose(x.lift(1 << at), 0) for at, x in enumerate(sizes()))
            builder.store(across_lanes("and", functools.reduce(operator.or_, bits)), found)
        return builder.load(found)

    @intrinsic
    def find_quiet(_: Any, start: Any, down: Any, across: Any, limit: Any) -> Any:
        return types.int64(*[types.int64] * 4), generate

    return find_quiet


def outlier_surveyor(lanes: int) -> Callable[..., int]:
    """The `survey` function of `Correlation`, for one vector of channels.

    It returns 1 if their range is wide, 2 if their peak also stands alone, and else 0.
    """

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        start, stride, pixels, floor = values
        floors = Lanes(builder, repeat(builder, builder.trunc(floor, INDEX), lanes), INT32)
        zeros = Lanes(builder, ir.VectorType(INDEX, lanes)(None), INT32)
        slots = [cgutils.alloca_once_value(builder, zeros.value) for _ in range(3)]
        with rolled_loop(builder, pixels) as pixel:
            size = _size(load_floats(builder, lanes, start, builder.mul(pixel, stride)))
            exponent = size >> 23
            peak, total, count = (zeros.like(builder.load(slot)) for slot in slots)
            new = (
                _largest([peak, exponent]),
                total + exponent,
                count - (exponent > floors).convert("sext", INT32),
            )
            for slot, x in zip(slots, new, strict=True):
                builder.store(x.value, slot)
        found = [zeros.like(builder.load(slot)) for slot in slots]
        return cgutils.pack_array(builder, list(map(across_lanes, ("smax", "add", "add"), found)))

    @intrinsic
    def exponents(_: Any, start: Any, stride: Any, pixels: Any, floor: Any) -> Any:
        """The largest, their sum, and how many exceed `floor`."""
        return types.UniTuple(types.int64, 3)(*[types.int64] * 4), generate

    @helper
    def tally(start: int, stride: int, pixels: int, floor: int) -> tuple[int, int, int]:
        peak = total = count = 0
        for first in range(0, pixels, _SURVEYED_PIXELS):
            some = min(pixels - first, _SURVEYED_PIXELS)
            part = exponents(start + first * stride, stride, some, floor)
            peak, total, count = max(peak, part[0]), total + part[1], count + part[2]
        return peak, total, count

    def survey(start: int, stride: int, pixels: int) -> int:
        peak, total, count = tally(start, stride, pixels, 0)
        if (peak - _WIDE_BITS) * count <= total:
            return 0
        near_peak = tally(start, stride, pixels, peak - _LONE_BITS)[2]
        return 2 if near_peak <= _LONE_PIXELS * lanes else 1

    return survey
