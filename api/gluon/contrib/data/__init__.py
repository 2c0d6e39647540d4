"""A sampler that MXNet kept in `contrib`."""

from collections.abc import Iterator

from symbind.gluon._errors import Mismatch
from symbind.gluon.data import Sampler

__all__ = ["IntervalSampler"]


class IntervalSampler(Sampler):
    """Every `interval`-th index from 0, and with `rollover` then those from 1, and so on."""

    def __init__(self, length: int, interval: int, rollover: bool = True) -> None:
        if not 0 < interval <= length:
            raise Mismatch(f"interval must be from 1 to the length {length}, not {interval}")
        self._rounds = [range(at, length, interval) for at in range(interval if rollover else 1)]

    def __iter__(self) -> Iterator[int]:
        return (index for indices in self._rounds for index in indices)

    def __len__(self) -> int:
        return sum(map(len, self._rounds))
