"""Restates a transposed convolution as ordinary ones, which multiply by no inserted zeros."""

import functools
import itertools
import math
from dataclasses import dataclass

from symbind.compiler.computation import Computation
from symbind.compiler.passes.contractions import group_first, group_last
from symbind.graph import Shape
from symbind.graph.extents import between, length, maximum, minimum, same, span
from symbind.ops import primitives as P
from symbind.ops.primitives import Tensor, Window

_FEW_CHANNELS = 4


def split_into_phases(computation: Computation) -> Computation:
    """Replace each transposed convolution by one convolution for each phase of its stride."""
    return computation.rewrite(
        lambda node: _by_phase(*node.inputs, **node.attrs), only=[P.TRANSPOSED_CONVOLUTION]
    )


@dataclass(frozen=True)
class _Phase:
    """Along one axis, the results that the same taps of a transposed convolution reach.

    They are an ordinary convolution of the input from `first` on, by those taps in reverse.
    """

    results: range
    taps: range
    first: int
    dilation: int

    @property
    def stop(self) -> int:
        return self.first + length(self.results) + (len(self.taps) - 1) * self.dilation


def _phases(extent: int, kernel: int, stride: int, dilation: int, before: int) -> list[_Phase]:
    common = math.gcd(stride, dilation)
    phases = []
    for tap in range(min(stride // common, kernel)):
        taps = range(tap, kernel, stride // common)[::-1]
        if results := between((tap * dilation - before) % stride, extent, stride):
            first = (results.start + before - taps[0] * dilation) // stride
            phases.append(_Phase(results, taps, first, dilation // common))
    return phases


def _tiles_exactly(window: Window, source: Shape, result: Shape) -> bool:
    """Whether each result comes from just one tap at one place."""
    covered = tuple(n * taps for n, taps in zip(source[1:-1], window.kernel, strict=True))
    is_plain = window.span == window.kernel == window.stride
    return is_plain and same((window.padding, result[1:-1]), (((0, 0),) * window.rank, covered))


def _as_one_product(x: Tensor, filters: Tensor, shape: Shape) -> Tensor:
    """All phases side by side, since each alone would fill too little of a vector."""
    rank, (*kernel, channels, inputs) = x.ndim - 2, filters.shape
    by_tap = x @ filters.reshape(math.prod(kernel) * channels, inputs).mT
    by_tap = by_tap.reshape(*x.shape[:-1], *kernel, channels)
    spatial = (axis + offset for axis in range(1, 1 + rank) for offset in (0, rank))
    return by_tap.transpose(0, *spatial, 1 + 2 * rank).reshape(*shape)


def _by_phase(x: Tensor, filters: Tensor, *, window: Window, groups: int, shape: Shape) -> Tensor:
    if groups == 1 and shape[-1] <= _FEW_CHANNELS and _tiles_exactly(window, x.shape, shape):
        return _as_one_product(x, filters, shape)
    befores = [before for before, _ in window.padding]
    by_axis = list(
        map(_phases, shape[1:-1], window.kernel, window.stride, window.dilation, befores)
    )
    if not (all(by_axis) and x.size and filters.size):
        return P.full(shape, 0, x.dtype)
    origins = [0] * window.rank
    if math.prod(map(len, by_axis)) > 1:  # One padded copy serves all the phases.
        origins = [
            functools.reduce(minimum, (phase.first for phase in phases), 0) for phases in by_axis
        ]
        ends = [functools.reduce(maximum, (phase.stop for phase in phases)) for phases in by_axis]
        axes = zip(origins, ends, x.shape[1:-1], strict=True)
        x = P.pad(x, [(0, 0), *((-origin, maximum(end - n, 0)) for origin, end, n in axes), (0, 0)])
    swapped = group_last(group_first(filters, groups).mT)

    pieces, regions = [], []
    for phases in itertools.product(*by_axis):
        taps = P.take_region(swapped, [*(p.taps for p in phases), *P.whole(swapped.shape[-2:])])
        extents = zip(phases, origins, x.shape[1:-1], strict=True)
        padding = tuple((origin - p.first, p.stop - origin - n) for p, origin, n in extents)
        plain = Window(
            taps.shape[:-2], (1,) * window.rank, tuple(p.dilation for p in phases), padding
        )
        pieces.append(P.convolution(x, taps, plain, groups))
        regions.append(
            (span(0, shape[0]), *(phase.results for phase in phases), span(0, shape[-1]))
        )
    return P.assemble(pieces, regions, shape)
