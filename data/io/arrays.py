"""Batches from arrays in memory."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from symbind.base import MXNetError, whole_numbers
from symbind.formats.entries import CSR
from symbind.graph.types import Array
from symbind.io._options import check_last_batch_handle
from symbind.io._parts import Part
from symbind.io._rows import Samples, as_ndarray, rows_at
from symbind.io.batches import DataBatch, DataDesc, DataIter
from symbind.ndarray import NDArray, array
from symbind.ndarray._creation import is_scipy
from symbind.runtime.buffer import as_numbers
from symbind.runtime.sparse_buffer import matrix_of


def _by_name(arrays: Any, default_name: str) -> dict[str, Samples]:
    if arrays is None:
        return {}
    if isinstance(arrays, Mapping):
        named = dict(sorted(arrays.items()))
    elif isinstance(arrays, list | tuple) and len(arrays) != 1:
        named = {f"_{index}_{default_name}": x for index, x in enumerate(arrays)}
    else:
        named = {default_name: arrays[0] if isinstance(arrays, list | tuple) else arrays}
    return {name: _copied(name, x) for name, x in named.items()}


def _copied(name: str, source: Any) -> Samples:
    if is_scipy(source):
        return matrix_of(
            array(source, dtype=whole_numbers.type_for_samples(source.tocsr().data)).handle
        )
    if isinstance(source, NDArray) and source.stype == CSR:
        return matrix_of(source.handle)
    try:
        samples = source.asnumpy() if isinstance(source, NDArray) else as_numbers(source)
    except (TypeError, ValueError) as error:
        raise MXNetError(f"{name!r} is not an array of numbers: {error}") from None
    if samples.ndim == 0:
        raise MXNetError(f"{name!r} is one number; a list stands for several arrays, not for one")
    is_typed = isinstance(source, NDArray)
    return samples if is_typed else samples.astype(whole_numbers.type_for_samples(samples))


class NDArrayIter(DataIter):
    """Batches from an array, or from a list or dict of arrays, with a sample in each row.

    A dict's arrays come in the order of their names. NumPy input becomes float32, unless that would
    round ids. A short last batch is filled from the start ("pad"), dropped ("discard") or kept for
    the next epoch ("roll_over"). A csr array gives csr batches. Shuffling draws on `numpy.random`.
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
        lengths = {name: x.shape[0] for name, x in (*self._data.items(), *self._label.items())}
        if not self._data or len(set(lengths.values())) != 1:
            raise MXNetError(f"NDArrayIter needs data and labels of one length, not {lengths}")

        self._part = Part.of(max(lengths.values()), num_parts, part_index)
        self.num_data = self._part.size
        # These count the places of a part, so all workers shuffle, carry over and resume alike.
        self._order: Array = np.arange(self._part.length)
        self.idx = self._order.copy()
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
        return list(zip(self._data, _take(self._data, self._samples_in(self._order)), strict=True))

    @property
    def label(self) -> list[tuple[str, NDArray]]:
        """A copy of each label array with its name, in this epoch's order."""
        return list(
            zip(self._label, _take(self._label, self._samples_in(self._order)), strict=True)
        )

    @property
    def data_list(self) -> list[NDArray]:
        """The arrays of `data`, then those of `label`."""
        return [array for _, array in (*self.data, *self.label)]

    @property
    def num_source(self) -> int:
        return len(self._data) + len(self._label)

    def reset(self) -> None:
        unused = self._order[:0]
        is_over = self.cursor + self.batch_size > self._part.length
        if self.last_batch_handle == "roll_over" and is_over:
            unused = np.concatenate([self._carried, self._order])[len(self._epoch) :]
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
        self._lay_out_epoch()

    def _lay_out_epoch(self) -> None:
        """The samples of all batches, with filler at the end."""
        places = np.concatenate([self._carried, self._order])
        rounded = math.ceil if self.last_batch_handle == "pad" else math.floor
        length = rounded(len(places) / self.batch_size) * self.batch_size
        samples = self._samples_in(places[:length])
        self._epoch, self._unpadded = np.resize(samples, length), len(samples)

    def _samples_in(self, places: Array) -> Array:
        samples: Array = self._part.start + places[places < self._part.size]
        return samples

    def next(self) -> DataBatch:
        batch = super().next()
        batch.provide_data, batch.provide_label = self.provide_data, self.provide_label
        return batch

    def iter_next(self) -> bool:
        self.cursor += self.batch_size
        return self._rows.stop <= len(self._epoch)

    def getdata(self) -> list[NDArray]:
        return _take(self._data, self._epoch[self._rows])

    def getlabel(self) -> list[NDArray]:
        return _take(self._label, self._epoch[self._rows])

    def getpad(self) -> int:
        return min(max(0, self._rows.stop - self._unpadded), self.batch_size)

    def _position(self) -> dict[str, Any] | None:
        """All that later epochs depend on, for a checkpoint; None if epochs are alike."""
        if not self.shuffle and self.last_batch_handle != "roll_over":
            return None
        places = {"order": self._order, "carried": self._carried}
        return {"kind": self._kind(), "cursor": self.cursor, "idx": self.idx.copy(), **places}

    def _seek(self, position: Mapping[str, Any]) -> bool:
        """Take up a `_position`, unless it is of another kind of iterator."""
        if position["kind"] != self._kind():
            return False
        self._order, self._carried = position["order"], position["carried"]
        self.cursor, self.idx = position["cursor"], position["idx"].copy()
        self._lay_out_epoch()
        return True

    def _kind(self) -> list[Any]:
        return [self._part.length, self.batch_size, bool(self.shuffle), self.last_batch_handle]

    @property
    def _rows(self) -> "slice[int, int, None]":
        """Where the present batch lies in the epoch. Before the first batch, that is the first."""
        start = max(0, int(self.cursor) + len(self._carried))
        return slice(start, start + self.batch_size)

    def _describe(self, arrays: Mapping[str, Samples]) -> list[DataDesc]:
        return [
            DataDesc(name, (self.batch_size, *x.shape[1:]), x.dtype.type, self.layout)
            for name, x in arrays.items()
        ]


def _take(arrays: Mapping[str, Samples], samples: Array) -> list[NDArray]:
    return [as_ndarray(rows_at(x, samples)) for x in arrays.values()]
