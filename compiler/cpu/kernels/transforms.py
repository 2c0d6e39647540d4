"""The transforms of Winograd's method, between tiles of an image and values at a few points.

A tile is taken as a polynomial. Its points are 0, some pairs of opposite sign, and infinity; the
two points of a pair share their even and odd halves. Each transform is applied to the columns of
a square and then to its rows, on a vector of channels at a time.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.polynomial.polynomial import polyfromroots

from symbind.compiler.cpu.kernels.access import (
    first_lanes,
    load_adjacent,
    load_floats,
    pointer_to,
    store_adjacent,
)
from symbind.compiler.cpu.kernels.lanes import INDEX, WORD, Lanes, element_type, repeat
from symbind.compiler.cpu.kernels.outliers import (
    CHANCE_LOSS,
    FAINT,
    GRAVE_BITS,
    GRAVE_LOSS,
    OVERFLOWING,
    SLIGHT_BITS,
    SLIGHT_LOSS,
    Square,
    across_lanes,
    checking_collector,
    loss_of,
    peak_of,
)
from symbind.compiler.cpu.kernels.records import (
    LOST,
    MAX_BLOCK_DEPTH,
    WINOGRAD_POINT_BYTES,
    Tiles,
)
from symbind.graph.types import BOOL, FLOAT32, DType
from symbind.native.intrinsics import address_of, helper, intrinsic, read, stack

Line = Callable[[Sequence[Lanes]], list[Lanes]]


def weighted_sum(weights: Sequence[float], values: Sequence[Lanes]) -> Lanes:
    *terms, (weight, total) = (pair for pair in zip(weights, values, strict=False) if pair[0])
    total = total if weight == 1 else total * weight
    for weight, value in terms:
        total = value + total if weight == 1 else value.times_plus(weight, total)
    return total


def _plus_and_minus(even: Lanes, odd: Lanes, point: float) -> list[Lanes]:
    return [odd.times_plus(point, even), odd.times_plus(-point, even)]


def from_inputs(line: Sequence[Lanes], pairs: Sequence[float]) -> list[Lanes]:
    """The transpose of interpolation: each point weighs by the polynomial of the other roots."""

    def vanishing(at: Sequence[float]) -> list[float]:
        return list(map(float, polyfromroots([sign * p for p in at for sign in (1, -1)])))

    values = [weighted_sum(vanishing(pairs), line)]
    for point in pairs:
        others = vanishing([other for other in pairs if other != point])
        odd, even = weighted_sum(others, line[1:]), weighted_sum(others, line[2:])
        values += _plus_and_minus(even, odd, point)
    return [*values, weighted_sum(vanishing(pairs), line[1:])]


def _from_results(line: Sequence[Lanes], pairs: Sequence[float]) -> list[Lanes]:
    """Evaluation, for the gradient of a tile of results."""
    values = [line[0]]
    for point in pairs:
        powers = [point**power for power in range(0, len(line), 2)]
        even, odd = weighted_sum(powers, line[::2]), weighted_sum(powers, line[1::2])
        values += _plus_and_minus(even, odd, point)
    return [*values, line[-1]]


def to_results(line: Sequence[Lanes], pairs: Sequence[float], tile: int) -> list[Lanes]:
    """The transpose of evaluation."""
    at_zero, *paired, at_infinity = line
    halves = list(zip(paired[::2], paired[1::2], strict=True))
    by_parity = [a + b for a, b in halves], [a - b for a, b in halves]
    results = []
    for power in range(tile):
        end = [at_zero] if power == 0 else [at_infinity] if power == tile - 1 else []
        results.append(weighted_sum([*(p**power for p in pairs), 1], by_parity[power % 2] + end))
    return results


def _to_taps(line: Sequence[Lanes], pairs: Sequence[float], kernel: int) -> list[Lanes]:
    """The same for the gradient of a filter, which also takes the divisors of interpolation."""
    points = [0.0, *(sign * point for point in pairs for sign in (1, -1))]
    divisors = [math.prod(p - other for other in points if other != p) for p in points]
    scaled = [x * (1 / divisor) for x, divisor in zip(line, divisors, strict=False)]
    return to_results([*scaled, line[-1]], pairs, kernel)


def both_ways(transform: Line, side: int, load: Callable[[int], Lanes]) -> Iterator[list[Lanes]]:
    """`load` takes a row-major index into the square.

    Store each row before asking for the next, or all would wait for their stores on the stack.
    """
    columns = [transform([load(i * side + j) for i in range(side)]) for j in range(side)]
    return map(transform, zip(*columns, strict=True))


def store_square(square: Iterable[Iterable[Lanes]], target: Any, down: Any, across: Any) -> None:
    for i, row in enumerate(square):
        for j, x in enumerate(row):
            builder = x.builder
            offset = builder.add(builder.mul(down, WORD(i)), builder.mul(across, WORD(j)))
            store_adjacent(builder, x.value, pointer_to(builder, WORD, target, offset))


@helper
def place_of(address: int, index: int) -> tuple[int, int, int]:
    """The image that one of some `Tiles` is in, and the row and column of its first result."""
    tiles = read(Tiles, address)
    rest, across = divmod(index, tiles.across)
    image, down = divmod(rest, tiles.down)
    return image, down * tiles.step, across * tiles.step


@helper
def locate_pixels(
    pixels: Any, address: int, place: tuple[int, int, int], side: int, channel: int, outside: int
) -> None:
    """The address of a channel in each pixel of the tile at `place`; in padding, `outside`."""
    tiles = read(Tiles, address)
    image, top, left = place
    top, left = top - tiles.top_padding, left - tiles.left_padding
    origin = tiles.start + image * tiles.image_stride + channel * 4
    origin += top * tiles.row_stride + left * tiles.pixel_stride
    for i in range(side):
        for j in range(side):
            pixels[i * side + j] = origin + i * tiles.row_stride + j * tiles.pixel_stride
    if min(top, left) < 0 or top + side > tiles.height or left + side > tiles.width:
        for i in range(side):
            if not 0 <= top + i < tiles.height:
                for j in range(side):
                    pixels[i * side + j] = outside
            if not 0 <= left + i < tiles.width:
                for j in range(side):
                    pixels[j * side + i] = outside


def tile_spreader(lanes: int, pairs: Sequence[float], side: int) -> Callable[..., int]:
    """For squares of float32 inputs, or for the smaller ones of results."""
    line = from_inputs if side == 2 * len(pairs) + 2 else _from_results
    return spreader(lanes, FLOAT32, functools.partial(line, pairs=pairs), side)


def spreader(lanes: int, dtype: DType, line: Line, side: int) -> Callable[..., int]:
    """The `spread` function of `Tiles`, whose words hold numbers of `dtype`.

    It puts `depth` channels of each tile, from channel k on, in one row at each point. The last
    vector may begin before channel k, so each row needs a vector of room before it.
    """
    vector = ir.VectorType(element_type(dtype), lanes * 4 // dtype.itemsize)
    zero_count, pixel_count = MAX_BLOCK_DEPTH + lanes, side * side

    @intrinsic
    def transform(_: Any, target: Any, pixels: Any, offset: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
            target, pixels, offset = values

            def pixel(index: int) -> Lanes:
                start = builder.load(builder.gep(pixels, [WORD(index)]))
                return Lanes(
                    builder, load_adjacent(builder, vector, builder.add(start, offset)), dtype
                )

            square = both_ways(line, side, pixel)
            for index, x in enumerate(x for row in square for x in row):
                place = pointer_to(builder, WORD, target, WORD(index * WINOGRAD_POINT_BYTES))
                store_adjacent(builder, x.value, place)

        return types.none(types.int64, pixels, types.int64), generate

    def spread(
        address: int, target: int, stride: int, first: int, count: int, k: int, depth: int
    ) -> int:
        pixels, zeros = stack(np.int64, pixel_count), stack(np.float32, zero_count)
        for channel in range(depth + lanes):
            zeros[channel] = 0
        outside = address_of(zeros) + lanes * 4
        tiles, (image, top, left) = read(Tiles, address), place_of(address, first)
        for index in range(first, first + count):
            if left == tiles.across * tiles.step:
                image, top, left = place_of(address, index)
            locate_pixels(pixels, address, (image, top, left), side, k, outside)
            channel = 0
            while channel < depth:
                offset = min(channel, depth - lanes) * 4
                transform(target + offset, pixels, offset)
                channel += lanes
            target, left = target + stride, left + tiles.step
        return 0

    return spread


def _collected(
    builder: Any, lanes: int, span: int, line: Line, source: Any, stride: Any, watched: range
) -> tuple[Square, Lanes]:
    """The square that comes of the points, which lie `stride` apart, and the peak of what it mixes.

    A pixel reaches either the ends or all paired points, and every point reaches a corner of the
    square. So the `watched` paired points can stand for the others.
    """
    ends = (0, span - 1)
    columns, peak = [], None
    for j in range(span):
        offsets = (builder.mul(stride, WORD(i * span + j)) for i in range(span))
        points = [load_floats(builder, lanes, source, offset) for offset in offsets]
        sample = (*ends, *watched) if j in watched else watched if j in ends else ()
        peak = peak_of((points[i] for i in sample), peak)
        columns.append(line(points))
    square = [line(row) for row in zip(*columns, strict=True)]
    return square, peak_of((square[i][j] for i in (0, -1) for j in (0, -1)), peak)


def tile_collector(lanes: int, pairs: Sequence[float], tile: int) -> Callable[..., int]:
    """The `collect` function of `Winograd`: from a row at each point to a tile of results."""
    span = 2 * len(pairs) + 2
    line = functools.partial(to_results, pairs=pairs, tile=tile)
    watched = range(1, 3 if pairs[0] == 1 else 2)  # Common filters vanish at one of 1 and -1.

    @intrinsic
    def transform(_: Any, target: Any, down: Any, across: Any, source: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            target, down, across, source = values
            square, peak = _collected(
                builder, lanes, span, line, source, WORD(WINOGRAD_POINT_BYTES), watched
            )
            store_square(square, target, down, across)
            return across_lanes("smax", peak)

        return types.int64(*[types.int64] * 4), generate

    return checking_collector(transform, lanes, (tile, tile))


def tap_collector(lanes: int, pairs: Sequence[float], kernel: int) -> Callable[..., int]:
    """The `collect` function of `Correlation`, for `rows` channels and one vector of filters.

    It returns `LOST`, or else how much the sums are in doubt, from 0 to 2.
    """
    span = 2 * len(pairs) + 2
    line = functools.partial(_to_taps, pairs=pairs, kernel=kernel)

    @intrinsic
    def transform(_: Any, start: Any, stride: Any, width: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            start, stride, width = values
            square, peak = _collected(builder, lanes, span, line, start, stride, range(1, span - 1))
            for index, x in enumerate(x for row in square for x in row):
                offset = builder.mul(stride, WORD(index))
                store_adjacent(builder, x.value, pointer_to(builder, WORD, start, offset))
            peak = peak.like(first_lanes(builder, width, lanes), BOOL).choose(peak, 0)
            highest = across_lanes("smax", peak)
            counts = peak > peak.like(repeat(builder, builder.trunc(highest, INDEX), lanes)) - FAINT
            losses = [counts.choose(loss_of(square, peak, n), 0) for n in (SLIGHT_BITS, GRAVE_BITS)]
            return cgutils.pack_array(builder, [highest, *(across_lanes("add", x) for x in losses)])

        return types.UniTuple(types.int64, 3)(*[types.int64] * 3), generate

    def collect(start: int, point_stride: int, row_stride: int, rows: int, width: int) -> int:
        highest = slight = grave = 0
        for row in range(rows):
            peak, row_slight, row_grave = transform(start + row * row_stride, point_stride, width)
            if peak - FAINT > highest:
                slight = grave = 0
            if peak > highest - FAINT:
                slight, grave = slight + row_slight - CHANCE_LOSS, grave + row_grave
            highest = max(highest, peak)
        if highest >= OVERFLOWING:
            return LOST
        return 2 if grave > GRAVE_LOSS else int(slight > SLIGHT_LOSS)

    return collect
