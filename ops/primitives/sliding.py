"""Sliding windows and pooling. Data is channels-last: (batch, *spatial, channels)."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from symbind.base import MXNetError
from symbind.graph import Shape, TensorType
from symbind.graph.extents import same
from symbind.graph.types import INT32, Array
from symbind.ops.primitives import elementwise as E
from symbind.ops.primitives.composites import composite
from symbind.ops.primitives.reductions import identity_of, reduce
from symbind.ops.primitives.sources import iota
from symbind.ops.primitives.tensor import Primitive, Tensor
from symbind.ops.primitives.views import Region, as_slices, broadcast_to, expand_dims, pad

MAX_WINDOW_TAPS = 2**24
_MOST_UNROLLED_TAPS = 9


@dataclass(frozen=True)
class Window:
    """How a window slides. Each field has an entry per spatial axis; negative padding crops."""

    kernel: Shape
    stride: Shape
    dilation: Shape
    padding: tuple[tuple[int, int], ...]

    def __post_init__(self) -> None:
        if {len(self.stride), len(self.dilation), len(self.padding)} != {len(self.kernel)}:
            raise MXNetError(f"stride, dilation and padding must fit the kernel {self.kernel}")
        for name in ("kernel", "stride", "dilation"):
            for extent in (extents := getattr(self, name)):
                if not 1 <= extent < 2**31:
                    raise MXNetError(f"the {name} {extents} must be from 1 to 2**31 - 1")
        if self.taps > MAX_WINDOW_TAPS:
            raise MXNetError(f"the kernel {self.kernel} has more than 2**24 elements")

    @property
    def rank(self) -> int:
        return len(self.kernel)

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    @property
    def span(self) -> Shape:
        """From the first tap to the last."""
        return tuple([(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilation, strict=True)])

    @property
    def kernel_axes(self) -> range:
        """Where the taps are, in the result of `windows`."""
        return range(1 + self.rank, 1 + 2 * self.rank)

    @property
    def widths(self) -> tuple[tuple[int, int], ...]:
        """The padding of all axes of the data."""
        return ((0, 0), *self.padding, (0, 0))

    def without_padding(self) -> "Window":
        none = ((0, 0),) * self.rank
        return (
            self
            if same(self.padding, none)
            else Window(self.kernel, self.stride, self.dilation, none)
        )

    def padded(self, shape: Shape) -> Shape:
        """The shape of the data, once padded."""
        if len(shape) != self.rank + 2:
            raise MXNetError(f"the kernel {self.kernel} needs data of {self.rank + 2} axes")
        return tuple([n + sum(width) for n, width in zip(shape, self.widths, strict=True)])

    def positions(self, shape: Shape) -> Shape:
        """How many places the window takes, along each spatial axis of data of `shape`."""
        extents, counts = self.padded(shape)[1:-1], []
        for extent, span, stride in zip(extents, self.span, self.stride, strict=True):
            if span > extent:
                raise MXNetError(
                    f"a window of {self.span} is larger than its padded input {extents}"
                )
            counts.append((extent - span) // stride + 1)
        return tuple(counts)

    def tap_regions(self, shape: Shape) -> Iterator[tuple[Shape, Region]]:
        """Each tap, with the elements of the padded data that it visits."""
        positions = self.positions(shape)
        for tap in itertools.product(*map(range, self.kernel)):
            axes = zip(tap, self.dilation, self.stride, positions, strict=True)
            spatial = [range(k * d, k * d + count * s, s) for k, d, s, count in axes]
            yield tap, (range(shape[0]), *spatial, range(shape[-1]))


def _windows_reference(x: Array, window: Window) -> Array:
    spatial = tuple(range(1, 1 + window.rank))
    every = np.lib.stride_tricks.sliding_window_view(x, window.span, spatial)
    steps = (1, *window.stride, 1, *window.dilation)
    return np.moveaxis(every[tuple(slice(None, None, step) for step in steps)], 1 + window.rank, -1)


def _fold_reference(x: Array, window: Window, shape: Shape) -> Array:
    result = E.widen_array(np.zeros(shape, x.dtype))
    by_tap = np.moveaxis(x, window.kernel_axes, range(window.rank))
    for tap, region in window.tap_regions(shape):
        result[as_slices(region)] += by_tap[tap]
    return result


WINDOWS = Primitive(
    "windows", _windows_reference, lambda grad, _, x, window: (fold(grad, window, x.shape),)
)
FOLD = Primitive(
    "fold", _fold_reference, lambda grad, _, x, window, shape: (windows(grad, window),)
)


def _windows_shape(shape: Shape, window: Window) -> Shape:
    return (shape[0], *window.positions(shape), *window.kernel, shape[-1])


def windows(x: Tensor, window: Window, fill: float = 0) -> Tensor:
    """What the window sees at each place: (batch, *positions, *kernel, channels)."""
    result = TensorType(_windows_shape(x.shape, window), x.dtype)
    return WINDOWS((pad(x, window.widths, fill),), result, window=window.without_padding())


def fold(x: Tensor, window: Window, shape: Shape) -> Tensor:
    """The transpose of `windows`: each element is added to its place in an array of `shape`."""
    if x.shape != (expected := _windows_shape(shape, window)):
        raise MXNetError(f"expected windows of shape {expected}, not {x.shape}")
    padded = window.padded(shape)
    total = FOLD((x,), TensorType(padded, x.dtype), window=window.without_padding(), shape=padded)
    return pad(total, [(-before, -after) for before, after in window.widths])


def reduce_taps(combine: str, seen: Tensor, window: Window) -> Tensor:
    """Reduce the kernel axes of `windows`. A few taps are one elementwise expression."""
    if window.taps > _MOST_UNROLLED_TAPS:
        return reduce(combine, seen, window.kernel_axes)
    taps = [seen[..., *tap, :] for tap in itertools.product(*map(range, window.kernel))]
    return functools.reduce(getattr(E, combine), taps)


def _max_pool(x: Tensor, window: Window) -> Tensor:
    return reduce_taps("maximum", windows(x, window, identity_of("maximum", x.dtype)), window)


def _max_pool_gradient(grad: Tensor, y: Tensor, x: Tensor, window: Window) -> Sequence[Tensor]:
    """All of it goes to the first largest tap."""
    axes = window.kernel_axes
    seen = windows(x, window, -math.inf)
    order = iota(window.taps, INT32).reshape(*window.kernel, 1)
    candidates = E.where(E.equal(seen, expand_dims(y, axes)), order, window.taps)
    first = expand_dims(reduce_taps("minimum", candidates, window), axes)
    return (fold(E.where(E.equal(first, order), expand_dims(grad, axes), 0), window, x.shape),)


def _sum_pool_gradient(grad: Tensor, y: Tensor, x: Tensor, window: Window) -> Sequence[Tensor]:
    spread = broadcast_to(expand_dims(grad, window.kernel_axes), _windows_shape(x.shape, window))
    return (fold(spread, window, x.shape),)


MAX_POOL = composite("max_pool", _max_pool, _max_pool_gradient)
SUM_POOL = composite(
    "sum_pool", lambda x, window: reduce_taps("add", windows(x, window), window), _sum_pool_gradient
)


def _pooled(primitive: Primitive, x: Tensor, window: Window) -> Tensor:
    TensorType(window.padded(x.shape), x.dtype)  # Refuses padding past the limit on sizes.
    shape = (x.shape[0], *window.positions(x.shape), x.shape[-1])
    return primitive((x,), TensorType(shape, x.dtype), window=window)


def max_pool(x: Tensor, window: Window) -> Tensor:
    """The largest element of each window. Padding never wins."""
    return _pooled(MAX_POOL, x, window)


def sum_pool(x: Tensor, window: Window) -> Tensor:
    return _pooled(SUM_POOL, E.widen(x), window).astype(x.dtype)
