"""Which input each array of a batch is for, and which of its rows are real samples."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from symbind.base import MXNetError, whole_numbers
from symbind.io import DataBatch, DataDesc


def arrays_of(arrays: Any) -> list[Any]:
    """A batch's data or labels as a list, which is empty for None and for [None]."""
    if hasattr(arrays, "shape"):
        return [arrays]
    return [array for array in arrays or () if array is not None]


def names_for(count: int, provided: Sequence[Any] | None, wanted: Sequence[str]) -> list[str]:
    """A name for each of `count` arrays, which an iterator describes as `provided`.

    An array that it calls by a wanted name has that name. The others take the remaining wanted
    names in order, and after those keep their own.
    """
    given = [desc[0] for desc in provided or ()]
    if not len(given) == len(set(given)) == count:
        given = list(map(str, range(count)))
    remaining = (name for name in wanted if name not in given)
    return [name if name in wanted else next(remaining, name) for name in given]


def changed(batch: Any, **fields: Any) -> Any:
    """A copy of a batch of any class, with other values for some fields."""
    if not hasattr(batch, "__dict__") or isinstance(batch, tuple):
        kept: dict[str, Any] = {name: getattr(batch, name, None) for name in vars(DataBatch([]))}
        return DataBatch(**kept | fields)
    duplicate = copy.copy(batch)
    vars(duplicate).update(fields)
    return duplicate


def named_by(iterator: Any, batch: Any) -> Any:
    """A batch that says what its iterator calls its arrays, wherever there are several."""
    fields = {
        field: getattr(iterator, field, None)
        for field, kind in (("provide_data", "data"), ("provide_label", "label"))
        if len(arrays_of(getattr(batch, kind, None))) > 1 and not getattr(batch, field, None)
    }
    return changed(batch, **fields) if fields else batch


def refuse_rounded_ids(desc: DataDesc, array: Any) -> None:
    """An input that was bound by its shape alone is float32, which may not hold a batch."""
    given = np.dtype(array.dtype)
    if getattr(array, "stype", "default") != "default":
        array = array.data
    is_plain_floats = isinstance(array, np.ndarray) and given.kind == "f"
    if is_plain_floats or given == np.float32 or np.dtype(desc.dtype) != np.float32:
        return
    if given.itemsize >= 4 and whole_numbers.type_for_samples(np.asarray(array)) != np.float32:
        raise MXNetError(
            f"{desc.name} is bound as float32, which would round its integers past 2**24. "
            f"Bind it as DataDesc({desc.name!r}, {desc.shape}, '{given}'), or convert the batch."
        )


def batch_axis(desc: DataDesc) -> int:
    return DataDesc.get_batch_axis(desc.layout)


@dataclass(frozen=True)
class Samples:
    """A batch of `size` samples, of which the first `real` are no padding.

    `outer` are the data's extents before its batch axis: the steps, where time comes first.
    """

    size: int = 1
    real: int = 1
    outer: tuple[int, ...] = ()

    @classmethod
    def of(cls, data: Sequence[DataDesc], pad: int | None = None) -> Self:
        for desc in data:
            if 0 <= (axis := batch_axis(desc)) < len(desc.shape):
                size = desc.shape[axis]
                return cls(size, max(size - (pad or 0), 0), desc.shape[:axis])
        return cls()

    @classmethod
    def of_batch(cls, batch: Any, data: Sequence[DataDesc]) -> "Samples":
        if isinstance(batch, Relayed):
            return batch.samples
        return cls.of(data, getattr(batch, "pad", None))

    def within(self, share: slice, rows: int) -> "Samples":
        """Those of the context that has this share of the data's `rows`."""
        if rows != self.size and share == slice(0, rows):
            return self
        size, real = share.stop - share.start, -(-self.real * rows // max(self.size, 1))
        return Samples(size, min(max(real - share.start, 0), size), self.outer)

    def axis_of(self, array: Any, declared: int) -> int:
        """An array's batch axis: the data's, if it declares no other and begins alike."""
        if not hasattr(array, "shape"):  # A script's own metric may take labels of any kind.
            return -1
        is_like_data = array.shape[: len(self.outer) + 1] == (*self.outer, self.size)
        return len(self.outer) if declared == 0 and is_like_data else declared

    def has_a_row_each(self, array: Any, declared: int) -> bool:
        axis = self.axis_of(array, declared)
        return 0 <= axis < len(array.shape) and array.shape[axis] == self.size

    def unpadded(self, array: Any, declared: int = 0) -> Any:
        """An array without the padding's rows, of which a sample may have several, or none."""
        if self.real == self.size or not 0 <= (axis := self.axis_of(array, declared)) < array.ndim:
            return array
        rows, steps = array.shape[axis], math.prod(self.outer)
        if rows % self.size:
            return array
        if axis == 0 and steps > 1 and rows % (steps * self.size) == 0:  # Steps were joined.
            by_step = array.reshape((steps, -1, *array.shape[1:]))
            kept = by_step[:, : rows // steps // self.size * self.real]
            return kept.reshape((rows // self.size * self.real, *array.shape[1:]))
        return array[(*[slice(None)] * axis, slice(rows // self.size * self.real))]


class Relayed(DataBatch):
    """A module's outputs as the next one's data, whose rows need no longer be the `samples`."""

    def __init__(self, outputs: Sequence[Any], origin: Any, samples: Samples) -> None:
        labels, names = (getattr(origin, field, None) for field in ("label", "provide_label"))
        super().__init__(outputs, labels, getattr(origin, "pad", None), provide_label=names)
        self.samples = samples
