"""Winograd's transforms for three taps of int16, which are exact.

Sums wrap around, so they are right modulo 2³². There, any odd divisor of interpolation has an
inverse. What remains is a 2 for each axis, so results come out four times too large.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numba import types

from symbind.compiler.cpu.kernels.access import load_floats
from symbind.compiler.cpu.kernels.lanes import WORD, Lanes
from symbind.compiler.cpu.kernels.records import WINOGRAD_POINT_BYTES
from symbind.compiler.cpu.kernels.transforms import both_ways, spreader, store_square
from symbind.graph.types import INT16, INT32
from symbind.native.intrinsics import intrinsic

Points = Sequence[tuple[int, int]]  # fractions

_MODULUS = 2**32


def _combined(weights: Iterable[int], line: Sequence[Lanes]) -> Lanes:
    terms = (x * int(weight) for weight, x in zip(weights, line, strict=True) if weight)
    total: Lanes = functools.reduce(operator.add, terms)
    return total


def _others(points: Points, at: int) -> Points:
    return [*points[:at], *points[at + 1 :]]


def _vanishing(points: Points) -> Iterable[int]:
    polynomial = np.ones(1, int)
    for numerator, denominator in points:
        polynomial = np.convolve(polynomial, [-numerator, denominator])
    return polynomial


def _from_inputs(line: Sequence[Lanes], points: Points) -> list[Lanes]:
    """Each point weighs by the polynomial that vanishes at all others."""
    return [_combined(_vanishing(_others(points, at)), line) for at in range(len(points))]


def _twice_the_inverse(points: Points, at: int) -> int:
    """Of that polynomial's value at its own point."""
    numerator, denominator = points[at]
    value = math.prod(b * numerator - a * denominator for a, b in _others(points, at))
    return 2 * pow(value, -1, _MODULUS) if value % 2 else pow(value // 2, -1, _MODULUS)


def _to_results(line: Sequence[Lanes], points: Points) -> list[Lanes]:
    last = len(points) - 3
    return [_combined((a**n * b ** (last - n) for a, b in points), line) for n in range(last + 1)]


def word_spreader(lanes: int, points: Points) -> Callable[..., int]:
    return spreader(lanes, INT16, functools.partial(_from_inputs, points=points), len(points))


def sum_collector(lanes: int, points: Points) -> Callable[..., int]:
    """The `collect` function of `Winograd`. It never has doubts."""
    span, line = len(points), functools.partial(_to_results, points=points)
    inverses = [_twice_the_inverse(points, at) for at in range(span)]
    scales = [down * across % _MODULUS for down in inverses for across in inverses]

    @intrinsic
    def transform(_: Any, target: Any, down: Any, across: Any, source: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
            target, down, across, source = values

            def point(index: int) -> Lanes:
                sums = load_floats(builder, lanes, source, WORD(index * WINOGRAD_POINT_BYTES))
                return sums.bits_as(INT32) * scales[index]

            results = ((x >> 2 for x in row) for row in both_ways(line, span, point))
            store_square(results, target, down, across)

        return types.none(*[types.int64] * 4), generate

    def collect(
        target: int,
        down: int,
        across: int,
        source: int,
        columns: int,
        _panel_width: int,
        _wanted: int,
        _doubts: int,
    ) -> int:
        for offset in range(0, columns * 4, lanes * 4):
            transform(target + offset, down, across, source + offset)
        return 0

    return collect
