"""Winograd's F(2x2, 3x3) in integers: 16 products for a tile of four results, in place of 36.

It is exact. At the points, differences of bytes still fit int16. The filters are doubled along each
axis to keep them whole, so the sums come out four times too large.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from symbind.graph import Shape
from symbind.graph.extents import ceil_div, is_symbolic, same, span, typical
from symbind.ops import primitives as P
from symbind.ops.primitives import Tensor, Window

_LEAST_CHANNELS = 64  # The points pass through memory, which only long sums make up for.
_MOST_CHANNELS = np.iinfo(np.int32).max // (4 * 9 * 255**2)
_LEAST_PIXELS = 49  # With fewer, the time goes on reading the filters, which grow.


def suits_tiles(images: Shape, filters: Shape, window: Window) -> bool:
    channels, outputs = filters[-2:]
    return (
        same((window.kernel, window.stride, window.dilation), ((3, 3), (1, 1), (1, 1)))
        and not is_symbolic(filters)
        and min(channels, outputs) >= _LEAST_CHANNELS
        and channels <= _MOST_CHANNELS
        and math.prod(map(typical, window.positions(images))) >= _LEAST_PIXELS
    )


def convolve_in_tiles(
    x: Tensor, filters: Tensor, window: Window, multiply: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """For int16 operands. `multiply` takes the (4, 4) points of both as a batch of matrices."""
    height, width = window.positions(x.shape)
    down, across = ceil_div(height, 2), ceil_div(width, 2)
    (top, bottom), (left, right) = window.padding
    padding = (top, bottom + 2 * down - height), (left, right + 2 * across - width)
    x = P.pad(x, [(0, 0), *padding, (0, 0)])
    for tiles, axis in ((down, 1), (across, 3)):
        x = _spread([_every_other(x, axis, at, tiles) for at in range(4)])
    for axis in (0, 1):
        first, middle, last = P.unstack(filters, axis)
        filters = P.stack(
            [first + first, first + last + middle, first + last - middle, last + last]
        )

    points = multiply(x, filters)
    rows = P.stack(_collected(P.unstack(points, 1)), 3)  # (4, batch, down, 2, across, outputs)
    pixels = P.stack(_collected(P.unstack(rows, 0)), 4)
    batch, *_, outputs = pixels.shape
    images = pixels.reshape(batch, 2 * down, 2 * across, outputs)
    total: Tensor = P.take_region(images, P.whole((batch, height, width, outputs))) >> 2
    return total


def _every_other(x: Tensor, axis: int, start: int, count: int) -> Tensor:
    return P.take_region(x, P.along(x.shape, axis, span(start, count, 2)))


def _spread(pixels: Sequence[Tensor]) -> Tensor:
    a, b, c, d = pixels
    return P.stack([a - c, b + c, c - b, b - d])


def _collected(points: Sequence[Tensor]) -> list[Tensor]:
    a, b, c, d = points
    return [a + b + c, b - c - d]
