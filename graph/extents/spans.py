"""Ranges whose bounds may be symbolic."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

from symbind.graph.extents.arithmetic import ceil_div, is_symbolic, maximum, minimum
from symbind.graph.extents.family import Extent


@dataclass(frozen=True, slots=True)
class Span:
    """Stands wherever a `range` does. `len` and iteration pin it, so ask for its `length`."""

    start: int
    length: int
    step: int

    @property
    def stop(self) -> int:
        return self.start + self.length * self.step

    def __bool__(self) -> bool:
        return bool(self.length)

    def __len__(self) -> int:
        return int(self.length)

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.start, self.stop, self.step))

    def __repr__(self) -> str:
        return f"range({self.start}, {self.stop}{f', {self.step}' * (self.step != 1)})"


def span(start: int, count: int, step: int = 1) -> range:
    """`count` indices from `start` on. `count` is not negative."""
    if type(start) is Extent or type(count) is Extent:
        return cast(range, Span(start, count, step))
    return range(start, start + count * step, step)


def between(start: int, stop: int, step: int = 1) -> range:
    """`range(start, stop, step)`."""
    distance = stop - start if step > 0 else start - stop
    return span(start, maximum(ceil_div(distance, abs(step)), 0), step)


def length(indices: range) -> int:
    return len(indices) if type(indices) is range else cast(Span, indices).length


def sliced(extent: int, key: slice) -> range:
    """`range(extent)[key]`."""
    if not is_symbolic((extent, key.start, key.stop)):
        return range(extent)[key]
    step = 1 if key.step is None else int(key.step)
    low, high = (0, extent) if step > 0 else (-1, extent - 1)

    def clipped(bound: int | None, default: int) -> int:
        if bound is None:
            return default
        return maximum(low, extent + bound) if bound < 0 else minimum(high, bound)

    first, last = (low, high) if step > 0 else (high, low)
    return between(clipped(key.start, first), clipped(key.stop, last), step)
