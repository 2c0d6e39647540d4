"""Batches from arrays in memory."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np

from symbind.base import MXNetError
from symbind.graph.types import Array
from symbind.io._options import check_last_batch_handle, shard
from symbind.io.batches import DataDesc, DataIter
from symbind.ndarray import NDArray, array


def _by_name(arrays: Any, default_name: str) -> dict[str, Array]:
    if arrays is None:
        return {}
    if isinstance(arrays, Mapping):
        named = dict(arrays if isinstance(arrays, OrderedDict) else sorted(arrays.items()))
    elif isinstance(arrays, list | tuple) and len(arrays) != 1:
        named = {f"_{index}_{default_name}": x for index, x in enumerate(arrays)}
    else:
        named = {default_name: arrays[0] if isinstance(arrays, list | tuple) else arrays}
    return {name: _copied(name, x) for name, x in named.items()}


def _copied(name: str, source: Any) -> Array:
    try:
        samples = source.asnumpy() if isinstance(source, NDArray) else np.array(source, np.float32)
    except (TypeError, ValueError) as error:
        raise MXNetError(f"{name!r} is not an array of numbers: {error}") from None
    if samples.ndim == 0:
        raise MXNetError(f"{name!r} is one number; a list stands for several arrays, not for one")
    return samples


class NDArrayIter(DataIter):
    """Batches from an array, or from a list or dict of arrays, with a sample in each row.

    NumPy input becomes float32. A short last batch is filled from the start ("pad"), dropped
    ("discard") or kept for the next epoch ("roll_over"). Shuffling draws on `numpy.random`.
    """

    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "pad",
        data_name: str = "data",
        label_name: str = "softmax_label",
        layout: str = "NCHW",
        *,
        num_parts: int = 1,
        part_index: int = 0,
    ) -> None:
        super().__init__(int(batch_size))
        if batch_size < 1:
            raise MXNetError(f"batch_size must be at least 1, not {batch_size}")
        check_last_batch_handle(last_batch_handle)
        self.shuffle = shuffle
        self.last_batch_handle = last_batch_handle
        self.layout = layout
        self._data, self._label = _by_name(data, data_name), _by_name(label, label_name)
        lengths = {name: len(x) for name, x in (*self._data.items(), *self._label.items())}
        if not self._data or len(set(lengths.values())) != 1:
            raise MXNetError(f"NDArrayIter needs data and labels of one length, not {lengths}")

        part = shard(max(lengths.values()), num_parts, part_index)
        self._first_sample, self.num_data = part.start, len(part)
        self._order: Array = np.arange(part.start, part.stop)
        self.idx = np.arange(self.num_data)
        self.hard_reset()

    @property
    def provide_data(self) -> list[DataDesc]:
        return self._describe(self._data)

    @property
    def provide_label(self) -> list[DataDesc]:
        return self._describe(self._label)

    @property
    def data(self) -> list[tuple[str, NDArray]]:
        """A copy of each data array with its name, in this epoch's order."""
        return list(zip(self._data, _take(self._data, self._order), strict=True))

    @property
    def label(self) -> list[tuple[str, NDArray]]:
        """A copy of each label array with its name, in this epoch's order."""
        return list(zip(self._label, _take(self._label, self._order), strict=True))

    @property
    def data_list(self) -> list[NDArray]:
        """The arrays of `data`, then those of `label`."""
        return [array for _, array in (*self.data, *self.label)]

    @property
    def num_source(self) -> int:
        return len(self._data) + len(self._label)

    def reset(self) -> None:
        unused = self._order[:0]
        if self.last_batch_handle == "roll_over" and self.cursor + self.batch_size > self.num_data:
            epoch = np.concatenate([self._carried, self._order])
            unused = epoch[len(epoch) - len(epoch) % self.batch_size :]
        self._begin_epoch(unused)

    def hard_reset(self) -> None:
        """Begin another epoch, without the samples that rolled over."""
        self._begin_epoch(self._order[:0])

    def _begin_epoch(self, carried: Array) -> None:
        if self.shuffle:  # Shuffling what was shuffled gives MXNet's batches from the same seed.
            np.random.shuffle(self.idx)
            self._order = self._order[self.idx]
        self._carried = carried
        self.cursor = -len(carried) - self.batch_size

    def iter_next(self) -> bool:
        self.cursor += self.batch_size
        needed = 1 if self.last_batch_handle == "pad" else self.batch_size
        return self.cursor + needed <= self.num_data

    def getdata(self) -> list[NDArray]:
        return _take(self._data, self._samples())

    def getlabel(self) -> list[NDArray]:
        return _take(self._label, self._samples())

    def getpad(self) -> int:
        return max(0, -self.cursor, self.cursor + self.batch_size - self.num_data)

    def _position(self) -> dict[str, Any] | None:
        """All that later epochs depend on, for a checkpoint; None if epochs are alike."""
        if not self.shuffle and self.last_batch_handle != "roll_over":
            return None
        first = self._first_sample
        samples = {"order": self._order - first, "carried": self._carried - first}
        return {"kind": self._kind(), "cursor": self.cursor, "idx": self.idx.copy(), **samples}

    def _seek(self, position: Mapping[str, Any]) -> bool:
        """Take up a `_position`, unless it is of another kind of iterator."""
        if position["kind"] != self._kind():
            return False
        self._order, self._carried = (
            position[k] + self._first_sample for k in ("order", "carried")
        )
        self.cursor, self.idx = position["cursor"], position["idx"].copy()
        return True

    def _kind(self) -> list[Any]:
        return [self.num_data, self.batch_size, bool(self.shuffle), self.last_batch_handle]

    def _samples(self) -> Array:
        fresh = np.arange(max(self.cursor, 0), self.cursor + self.batch_size)
        samples = self._order.take(fresh, mode="wrap")
        return np.concatenate([self._carried, samples]) if self.cursor < 0 else samples

    def _describe(self, arrays: Mapping[str, Array]) -> list[DataDesc]:
        return [
            DataDesc(name, (self.batch_size, *x.shape[1:]), x.dtype.type, self.layout)
            for name, x in arrays.items()
        ]


def _take(arrays: Mapping[str, Array], samples: Array) -> list[NDArray]:
    return [array(x[samples], dtype=x.dtype) for x in arrays.values()]
