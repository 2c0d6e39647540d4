"""Iterators over other iterators."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

from symbind.base import MXNetError, as_list
from symbind.io.batches import BatchIter, DataBatch, DataDesc, described


def _next_batch(source: Any) -> DataBatch | None:
    try:
        batch: DataBatch = next(source) if hasattr(source, "__next__") else source.next()
    except StopIteration:
        return None
    return batch


class ResizeIter(BatchIter):
    """Epochs of `size` batches from `data_iter`, which starts again whenever it runs out."""

    def __init__(self, data_iter: Any, size: int, reset_internal: bool = True) -> None:
        super().__init__(data_iter.batch_size)
        self.data_iter = data_iter
        self.size = size
        self.reset_internal = reset_internal
        self.provide_data = data_iter.provide_data
        self.provide_label = data_iter.provide_label
        if hasattr(data_iter, "default_bucket_key"):
            self.default_bucket_key = data_iter.default_bucket_key
        self.cur = 0

    def reset(self) -> None:
        self.cur = 0
        if self.reset_internal:
            self.data_iter.reset()

    def _fetch(self) -> DataBatch | None:
        if self.cur >= self.size:
            return None
        if (batch := _next_batch(self.data_iter)) is None:
            self.data_iter.reset()
            if (batch := _next_batch(self.data_iter)) is None:
                raise MXNetError("ResizeIter cannot fill an epoch: its iterator has no batches")
        self.cur += 1
        return batch


class _Fetch(threading.Thread):
    """One batch, being read in the background. No thread outlives its batch."""

    def __init__(self, source: Any) -> None:
        super().__init__(name="symbind prefetch", daemon=True)
        self._source = source
        self._outcome: DataBatch | BaseException | None = MXNetError(
            "This batch was being read when the process forked. Call reset() in the child."
        )
        self.start()

    def run(self) -> None:
        try:
            self._outcome = _next_batch(self._source)
        except BaseException as error:
            self._outcome = error

    def result(self) -> DataBatch | None:
        self.join()
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome


class PrefetchingIter(BatchIter):
    """Reads one batch ahead from each of `iters`, in threads, and joins their inputs.

    `rename_data` and `rename_label` hold, for each iterator, new names by old name. An iterator's
    error is raised where its batch is asked for, and again until `reset`.
    """

    def __init__(
        self,
        iters: Any,
        rename_data: Sequence[Mapping[str, str]] | None = None,
        rename_label: Sequence[Mapping[str, str]] | None = None,
    ) -> None:
        self.iters = list(as_list(iters))
        if not self.iters:
            raise MXNetError("PrefetchingIter needs at least one iterator")
        self.rename_data = rename_data
        self.rename_label = rename_label
        super().__init__(self.provide_data[0].shape[0])
        self._ahead = list(map(_Fetch, self.iters))

    @property
    def provide_data(self) -> list[DataDesc]:
        return _renamed([source.provide_data for source in self.iters], self.rename_data)

    @property
    def provide_label(self) -> list[DataDesc]:
        return _renamed([source.provide_label for source in self.iters], self.rename_label)

    def reset(self) -> None:
        for fetch, source in zip(self._ahead, self.iters, strict=True):
            fetch.join()
            source.reset()
        self._ahead = list(map(_Fetch, self.iters))

    def _fetch(self) -> DataBatch | None:
        batches = [batch for fetch in self._ahead if (batch := fetch.result()) is not None]
        if not batches:
            return None
        pads = {getattr(batch, "pad", None) for batch in batches}
        if len(batches) < len(self.iters) or len(pads) > 1:
            raise MXNetError("The iterators of a PrefetchingIter differ in their number of samples")
        self._ahead = list(map(_Fetch, self.iters))
        if len(batches) == 1 and self.rename_data is None and self.rename_label is None:
            return batches[0]
        data = [array for batch in batches for array in batch.data]
        label = [array for batch in batches for array in batch.label or ()]
        index, names = getattr(batches[0], "index", None), (self.provide_data, self.provide_label)
        return DataBatch(data, label, pads.pop(), index, None, *names)


def _renamed(
    provided: Sequence[Any], renamings: Sequence[Mapping[str, str]] | None
) -> list[DataDesc]:
    return [
        DataDesc(names.get(x.name, x.name), x.shape, x.dtype, x.layout)
        for inputs, names in zip(provided, renamings or [{}] * len(provided), strict=True)
        for x in described(inputs)
    ]
