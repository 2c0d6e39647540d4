"""What the iterators over files share: parts, epochs and last batches."""

from collections.abc import Mapping
from contextvars import ContextVar, copy_context
from typing import Any

import numpy as np

from symbind.base import MXNetError
from symbind.graph.types import Array
from symbind.io._options import flag, sample_shape, whole
from symbind.io._parts import Part
from symbind.io._rows import Samples, as_ndarray
from symbind.io.batches import BatchIter, DataBatch, DataDesc

_has_trained_on_filler = ContextVar("has_trained_on_filler", default=False)


def reset_after_training(iterator: Any) -> None:
    """`reset` between epochs of training. It is known as such inside any wrapper of a reader."""
    context = copy_context()
    context.run(_has_trained_on_filler.set, True)
    context.run(iterator.reset)


class MXDataIter(BatchIter):
    """The base of the iterators over files. A subclass makes the arrays of a batch in `_load`.

    A short last batch is filled from the start of the next epoch. With `round_batch`, `fit` goes on
    after those samples, as it has trained on them; any other reader gets whole epochs. An epoch's
    order and random draws depend on its number and the seed alone, and not on reading ahead.
    """

    def __init__(
        self,
        count: int,
        data: DataDesc,
        label: DataDesc,
        *,
        batch_size: int,
        num_parts: int,
        part_index: int,
        round_batch: bool,
        shuffle: bool = False,
        seed: int = 0,
    ) -> None:
        """`data` and `label` describe one sample of the `count` that there are."""
        super().__init__(sample_shape("batch_size", batch_size)[0])
        if not count:
            raise MXNetError(f"{type(self).__name__} has no samples to read")
        self._part = Part.of(count, whole("num_parts", num_parts), whole("part_index", part_index))
        self.provide_data, self.provide_label = (
            [DataDesc(x.name, (self.batch_size, *x.shape), np.dtype(x.dtype).type)]
            for x in (data, label)
        )
        self.shuffle = flag("shuffle", shuffle)
        self._round_batch = flag("round_batch", round_batch)
        self._seed = whole("seed", seed) % 2**32
        self._overrun = 0
        self._begin(epoch=0, start=0)

    def reset(self) -> None:
        length = self._part.length
        self._overrun = max(0, self._cursor - length) % length if self._round_batch else 0
        self._begin(self._epoch + 1, self._overrun if _has_trained_on_filler.get() else 0)

    def getdata(self) -> Any:
        """The present batch's one array of data, without a list."""
        return super().getdata()[0]

    def getlabel(self) -> Any:
        """The present batch's one array of labels, without a list."""
        return super().getlabel()[0]

    def _begin(self, epoch: int, start: int) -> None:
        self._epoch, self._cursor = epoch, start
        following = np.resize(self._order_of(epoch + 1), self.batch_size)
        self._order = np.concatenate([self._order_of(epoch), following])

    def _order_of(self, epoch: int) -> Array:
        order = np.arange(self._part.start, self._part.stop)
        if self.shuffle:
            np.random.default_rng([self._seed, epoch]).shuffle(order)
        return order

    def _samples_at(self, cursor: int) -> Array:
        return self._order[cursor : cursor + self.batch_size]

    def _load(self, cursor: int) -> tuple[Samples, Samples, Array]:
        """The data, labels and indices of the batch at a place in this epoch."""
        raise NotImplementedError

    def _fetch(self) -> DataBatch | None:
        if (cursor := self._cursor) >= self._part.length:
            return None
        self._cursor += self.batch_size  # A script that catches an error goes on with the next.
        data, label, index = self._load(cursor)
        pad = max(0, self._cursor - self._part.size)
        return DataBatch([as_ndarray(data)], [as_ndarray(label)], pad, index)

    def _position(self) -> dict[str, Any] | None:
        """Where training goes on, for a checkpoint."""
        return {"kind": self._kind(), "epoch": self._epoch, "cursor": self._cursor or self._overrun}

    def _seek(self, position: Mapping[str, Any]) -> bool:
        """Take up a `_position`, unless it is of another kind of iterator."""
        if is_ours := position["kind"] == self._kind():
            self._begin(position["epoch"], position["cursor"])
        return bool(is_ours)

    def _kind(self) -> list[Any]:
        return [type(self).__name__, self._part.length, self.batch_size, self.shuffle]
