"""Samples by index."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from symbind import recordio
from symbind.formats.files import PathName
from symbind.gluon._errors import Mismatch
from symbind.gluon.data.sampler import FilterSampler
from symbind.ndarray import NDArray

__all__ = ["ArrayDataset", "Dataset", "RecordFileDataset", "SimpleDataset"]


class Dataset:
    """The base of data sets. A subclass defines `__getitem__` and `__len__`."""

    def __getitem__(self, idx: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")

    def sample(self, sampler: Iterable[int]) -> Dataset:
        """The samples at these indices."""
        return _Chosen(self, list(sampler))

    def filter(self, fn: Callable[[Any], object]) -> Dataset:
        """The samples for which `fn` is true."""
        return self.sample(FilterSampler(fn, self))

    def take(self, count: int | None) -> Dataset:
        """At most the first `count` samples."""
        return self.sample(range(len(self))[:count])

    def shard(self, num_shards: int, index: int) -> Dataset:
        """One of `num_shards` consecutive parts, whose lengths differ by one at most."""
        if not 0 <= index < num_shards:
            raise Mismatch(f"There is no shard {index} among {num_shards}")
        each, spare = divmod(len(self), num_shards)
        return self.sample(range(*(at * each + min(at, spare) for at in (index, index + 1))))

    def transform(self, fn: Callable[..., Any], lazy: bool = True) -> Dataset:
        """`fn` of each sample, or of its parts: at each use, or without `lazy` once and now."""
        changed = _Transformed(self, fn)
        return changed if lazy else SimpleDataset([changed[at] for at in range(len(self))])

    def transform_first(self, fn: Callable[[Any], Any], lazy: bool = True) -> Dataset:
        """`transform` of only the first part of each sample."""
        return self.transform(partial(_on_first, fn), lazy)


class SimpleDataset(Dataset):
    """Anything with a length and indices, as a data set."""

    def __init__(self, data: Any) -> None:
        self._data = data

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, idx: Any) -> Any:
        return self._data[idx]


class _Transformed(SimpleDataset):
    def __init__(self, data: Dataset, fn: Callable[..., Any]) -> None:
        super().__init__(data)
        self._fn = fn

    def __getitem__(self, idx: Any) -> Any:
        sample = self._data[idx]
        return self._fn(*sample) if isinstance(sample, tuple) else self._fn(sample)


class _Chosen(SimpleDataset):
    def __init__(self, dataset: Dataset, indices: list[int]) -> None:
        super().__init__(indices)
        self._dataset = dataset

    def __getitem__(self, idx: Any) -> Any:
        return self._dataset[self._data[idx]]


def _on_first(fn: Callable[[Any], Any], first: Any, *rest: Any) -> Any:
    return (fn(first), *rest) if rest else fn(first)


class ArrayDataset(Dataset):
    """Arrays or data sets of one length. A sample has a row of each."""

    def __init__(self, *args: Any) -> None:
        if len(lengths := set(map(len, args))) != 1:
            raise Mismatch(f"An ArrayDataset needs arrays of one length, not of {sorted(lengths)}")
        self._length = lengths.pop()
        # A vector gives numbers, where indexing it would give arrays of one element.
        self._data = [x.asnumpy() if isinstance(x, NDArray) and x.ndim == 1 else x for x in args]

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, idx: Any) -> Any:
        parts = tuple([data[idx] for data in self._data])
        return parts if len(parts) > 1 else parts[0]


class RecordFileDataset(Dataset):
    """The records of a `.rec` file, which has its `.idx` file beside it."""

    def __init__(self, filename: PathName) -> None:
        self.filename, self.idx_file = filename, f"{os.path.splitext(filename)[0]}.idx"
        self._record = recordio.MXIndexedRecordIO(self.idx_file, filename, "r")

    def __len__(self) -> int:
        return len(self._record.keys)

    def __getitem__(self, idx: Any) -> Any:
        return self._record.read_idx(self._record.keys[idx])
