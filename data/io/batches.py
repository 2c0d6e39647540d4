"""What iterators yield, how they describe it, and the class that they derive from."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike


class _NamedShape(NamedTuple):
    name: str
    shape: tuple[int, ...]


class DataDesc(_NamedShape):
    """An input's (name, shape), with its element type and a layout whose N is the batch axis."""

    dtype: DTypeLike = np.float32
    layout: str | None = "NCHW"

    def __new__(
        cls,
        name: str,
        shape: tuple[int, ...],
        dtype: DTypeLike = np.float32,
        layout: str | None = "NCHW",
    ) -> Self:
        desc = super().__new__(cls, name, shape)
        desc.dtype, desc.layout = dtype, layout
        return desc

    def __repr__(self) -> str:
        return f"DataDesc[{self.name},{self.shape},{self.dtype},{self.layout}]"

    @staticmethod
    def get_batch_axis(layout: str | None) -> int:
        """Where N is in a layout, or -1 for an input that is not split into samples."""
        return 0 if layout is None else layout.find("N")

    @staticmethod
    def get_list(
        shapes: Iterable[tuple[str, tuple[int, ...]]], types: Iterable[tuple[str, DTypeLike]] | None
    ) -> list[DataDesc]:
        """Descriptions from (name, shape) pairs and (name, element type) pairs."""
        dtypes = dict(types or ())
        return [DataDesc(name, shape, dtypes.get(name, np.float32)) for name, shape in shapes]


def described(inputs: Iterable[Any] | None) -> list[DataDesc]:
    """Descriptions of inputs that a script gave as `DataDesc`s or as plain (name, shape) pairs."""
    return [
        DataDesc(x.name, tuple(map(int, x.shape)), x.dtype, x.layout)
        if isinstance(x, DataDesc)
        else DataDesc(x[0], tuple(map(int, x[1])), *x[2:])
        for x in inputs or ()
    ]


class DataBatch:
    """Lists of data and label arrays. The last `pad` samples only fill the batch."""

    def __init__(
        self,
        data: Sequence[Any],
        label: Sequence[Any] | None = None,
        pad: int | None = None,
        index: Any = None,
        bucket_key: Any = None,
        provide_data: Sequence[Any] | None = None,
        provide_label: Sequence[Any] | None = None,
    ) -> None:
        self.data = data
        self.label = label
        self.pad = pad
        self.index = index
        self.bucket_key = bucket_key
        self.provide_data = provide_data
        self.provide_label = provide_label

    def __str__(self) -> str:
        data = [x.shape for x in self.data]
        label = [x.shape for x in self.label] if self.label else None
        return f"{type(self).__name__}: data shapes: {data} label shapes: {label}"


class DataIter:
    """The base of iterators.

    A subclass has `provide_data` and `provide_label`, and defines `reset` and either `next`, or
    `iter_next` with the getters.
    """

    def __init__(self, batch_size: int = 0) -> None:
        self.batch_size = batch_size

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> DataBatch:
        return self.next()

    def reset(self) -> None:
        """Begin another epoch."""

    def next(self) -> DataBatch:
        """The next batch, or StopIteration at the end of an epoch."""
        if not self.iter_next():
            raise StopIteration
        return DataBatch(self.getdata(), self.getlabel(), self.getpad(), self.getindex())

    def iter_next(self) -> bool:
        """Move to the next batch, and say whether there is one."""
        return False

    def getdata(self) -> Any:
        """The data arrays of the present batch."""

    def getlabel(self) -> Any:
        """The label arrays of the present batch."""

    def getpad(self) -> Any:
        """How many samples of the present batch only fill it."""

    def getindex(self) -> Any:
        """The numbers of the present batch's samples, where the iterator has them."""


class BatchIter(DataIter):
    """An iterator that makes whole batches in `_fetch`, and answers the getters from them."""

    current_batch: DataBatch

    def _fetch(self) -> DataBatch | None:
        """The next batch, or None at the end of an epoch."""
        raise NotImplementedError

    def iter_next(self) -> bool:
        if (batch := self._fetch()) is not None:
            self.current_batch = batch
        return batch is not None

    def next(self) -> DataBatch:
        if not self.iter_next():
            raise StopIteration
        return self.current_batch

    def getdata(self) -> Any:
        return self.current_batch.data

    def getlabel(self) -> Any:
        return self.current_batch.label

    def getpad(self) -> Any:
        return self.current_batch.pad

    def getindex(self) -> Any:
        return self.current_batch.index
