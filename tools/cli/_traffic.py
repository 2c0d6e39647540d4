"""The requests that `perf` times."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from symbind.cli._models import Model
from symbind.graph.types import Array

Feed = Mapping[str, Array]


class Traffic:
    """Each request is a corner of the largest inputs. Axes of equal ranges vary together."""

    def __init__(self, model: Model) -> None:
        self.largest = {**model.values, **model.inputs()}
        self._sizes = {name: model.sizes[name] for name in self.largest}
        self._ranges = list(dict.fromkeys(axis for axes in self._sizes.values() for axis in axes))
        self.varies = any(len(axis) > 1 for axis in self._ranges)
        self.described = {
            name: f"{type_.dtype.name}[{', '.join(map(_described, self._sizes[name]))}]"
            for name, type_ in model.network.inputs.items()
        }
        self._first = next((name for name in self.described if self._sizes[name]), None)

    def feeds(self, seed: int) -> Iterator[Feed]:
        """Without end, and the same ones for each seed."""
        if not self.varies:
            yield from itertools.repeat(self.largest)
        generator = np.random.default_rng(seed)
        while True:
            ends = {axis: slice(axis[generator.integers(len(axis))]) for axis in self._ranges}
            yield {
                name: np.array(x[tuple(ends[axis] for axis in self._sizes[name])])
                for name, x in self.largest.items()
            }

    def batch(self, feed: Feed) -> int:
        """The first axis of the first input counts the samples."""
        return 1 if self._first is None else len(feed[self._first])


def _described(axis: range) -> str:
    if len(axis) == 1:
        return str(axis[0])
    return f"{axis[0]}:{axis[-1]}" + f":{axis.step}" * (axis.step > 1)
