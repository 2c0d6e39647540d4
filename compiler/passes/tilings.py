"""The geometry of Winograd's tiles, and the choice of their size.

With s points, a tile of t results of a kernel of k taps takes s = t + k - 1 multiplications along
each axis, in place of t * k. With a stride of 2, the even and the odd pixels are two *phases*, each
with half of the taps. To the products at the points, those are just more channels.
"""

import math
from typing import NamedTuple

from symbind.compiler.passes.points import CYCLES_PER_WEIGHT
from symbind.graph import Shape
from symbind.graph.extents import typical
from symbind.ops.primitives import Window

SPANS = 4, 6
# As measured, in multiply-adds: a product at a point, and a channel that goes there or comes back.
_PRODUCT_COST, _SPREADING_COST, _COLLECTING_COST = 1.05, 7, 14
# The first row and column of each phase. Those that reach any one point are neighbours here.
_PHASES = {1: ((0, 0),), 2: ((1, 0), (0, 0), (0, 1), (1, 1))}


class Tiling(NamedTuple):
    window: Window
    span: int  # Winograd's points along each axis

    @property
    def stride(self) -> int:
        return self.window.stride[0]

    @property
    def phases(self) -> tuple[tuple[int, int], ...]:
        return _PHASES[self.stride]

    @property
    def points(self) -> int:
        return int(self.span**self.window.rank)

    def taps(self, first: int = 0) -> int:
        """Along an axis, those of the phase that begins with this one. None has more than 0's."""
        return len(range(first, self.window.kernel[0], self.stride))

    @property
    def step(self) -> int:
        """The side of a tile of results."""
        return self.span - self.taps() + 1

    @property
    def products(self) -> int:
        """For a tile and a pair of channels. A phase that lacks a tap is zero at infinity."""
        return ((self.step - 1) * self.stride + self.window.kernel[0]) ** 2

    def count(self, results: Shape) -> int:
        return results[0] * math.prod(-(-extent // self.step) for extent in results[1:3])


def can_tile(window: Window) -> bool:
    if window.rank != 2 or window.dilation != (1, 1):
        return False
    (height, width), (down, across) = window.kernel, window.stride
    return height == width and down == across and down in _PHASES and down < height <= 5


def quickest_tiling(
    window: Window, channels: int, results: Shape, lanes: int, direct_share: float = 1
) -> Tiling | None:
    """None, if the direct way is quicker. That does only a share of its work, if it skips zeros."""
    usual = tuple(map(typical, results))

    def cycles(tiling: Tiling) -> float:
        """For a pair of channels."""
        work = tiling.products * direct_share
        if tiling.step > 1:
            spreading = _SPREADING_COST * len(tiling.phases) / usual[-1]
            work = tiling.products * _PRODUCT_COST
            work += tiling.span**2 * (spreading + _COLLECTING_COST / typical(channels))
        arithmetic = work * tiling.count(usual) / (2 * lanes)
        return math.hypot(arithmetic, tiling.products * CYCLES_PER_WEIGHT)

    direct = Tiling(window, Tiling(window, 0).taps())
    # With phases, the larger span would no longer fit in the cache.
    spans = [span for span in (SPANS if direct.stride == 1 else SPANS[:1]) if span > direct.span]
    best = min([direct, *(Tiling(window, span) for span in spans)], key=cycles)
    return None if best is direct else best
