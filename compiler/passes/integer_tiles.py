"""Chooses the convolutions of int16 that take Winograd's way. In integers, it is exact.

At the points, the differences of bytes still fit int16. Sums may wrap around there, as
`cpu/kernels/integer_transforms.py` explains, but four times each result must fit int32.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from symbind.compiler.passes.tilings import Tiling, can_tile, quickest_tiling
from symbind.graph import Shape, TensorType
from symbind.graph.extents import is_symbolic
from symbind.graph.types import INT32, Array
from symbind.ops import primitives as P
from symbind.ops.primitives import Primitive, Tensor, Window

# Fractions, the first of them 0, 1 and infinity. No three are alike modulo 2, so interpolation
# divides by 2 only once. With 2 in place of -2, pixels would outgrow int16.
POINTS = ((0, 1), (1, 1), (1, 0), (-1, 1), (-2, 1), (1, 2))

_TAPS = 3
_LEAST_CHANNELS = 32  # The most that a vector holds.
_MOST_CHANNELS = np.iinfo(np.int32).max // (4 * _TAPS**2 * 255**2)


def _reference(x: Array, words: Array, window: Window, span: int) -> Any:
    numbers = np.stack([words << 16 >> 16, words >> 16], 2).reshape(span, span, x.shape[-1], -1)
    to_taps = np.array([[1, 0, 0], [-1, 1, -1], [0, 0, 1]], INT32)
    taps = np.einsum("ai,bj,ijck->abck", to_taps, to_taps, numbers[:_TAPS, :_TAPS])
    return P.CONVOLUTION.reference(x.astype(INT32), taps, window, 1)


# A convolution of int16 by filters of shape (points, words of two channels, outputs).
WORD_TILES = Primitive("word_tiles", _reference)


def word_tiles(x: Tensor, words: Tensor, tiling: Tiling) -> Tensor:
    shape = (x.shape[0], *tiling.window.positions(x.shape), words.shape[-1])
    return WORD_TILES((x, words), TensorType(shape, INT32), **tiling._asdict())


def integer_tiling(images: Shape, filters: Shape, window: Window, lanes: int) -> Tiling | None:
    channels, outputs = filters[-2:]
    if not can_tile(window) or (window.kernel[0], window.stride[0]) != (_TAPS, 1):
        return None
    if is_symbolic(filters) or min(filters[-2:]) < _LEAST_CHANNELS or channels > _MOST_CHANNELS:
        return None
    results = (images[0], *window.positions(images), outputs)
    return quickest_tiling(window, channels // 2, results, lanes)


def at_points(filters: Tensor, span: int) -> Tensor:
    """Of shape (points, channels, outputs)."""
    for _ in range(2):
        taps = P.unstack(filters, 1)
        filters = P.stack([_evaluated(taps, *point) for point in POINTS[:span]])
    return filters.reshape(span * span, *filters.shape[2:])


def _evaluated(taps: Sequence[Tensor], numerator: int, denominator: int) -> Tensor:
    terms = (x * (numerator**at * denominator ** (_TAPS - 1 - at)) for at, x in enumerate(taps))
    total: Tensor = functools.reduce(operator.add, terms)
    return total
