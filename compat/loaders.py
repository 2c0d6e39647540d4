"""What libraries build their own data loaders on. `gluon.data.DataLoader` uses none of this."""

import pickle
from collections.abc import Callable, Iterable
from typing import Any, Self

from symbind.context import cpu, cpu_pinned
from symbind.gluon.data.dataloader import _as_in_context


class _MultiWorkerIter:
    """What `worker_fn` gives in a pool: pickled, unless there is a `dataset`."""

    def __init__(
        self,
        worker_pool: Any,
        batchify_fn: Callable[..., Any],
        batch_sampler: Iterable[Any],
        pin_memory: bool = False,
        pin_device_id: int = 0,
        *,
        worker_fn: Callable[..., Any],
        prefetch: int = 0,
        dataset: Any = None,
        data_loader: object = None,
        timeout: float = 120,
    ) -> None:
        self._worker_pool, self._worker_fn, self._batchify_fn = worker_pool, worker_fn, batchify_fn
        self._batch_sampler: Any = batch_sampler
        self._iter = iter(batch_sampler)
        self._pin_memory, self._pin_device_id = pin_memory, pin_device_id
        self._dataset, self._data_loader, self._timeout = dataset, data_loader, timeout
        self._data_buffer: dict[int, Any] = {}
        self._sent_idx = self._rcvd_idx = 0
        for _ in range(prefetch):
            self._push_next()

    def _push_next(self) -> None:
        if (indices := next(self._iter, None)) is not None:
            task = indices, self._batchify_fn, self._dataset
            self._data_buffer[self._sent_idx] = self._worker_pool.apply_async(self._worker_fn, task)
            self._sent_idx += 1

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        self._push_next()
        if self._rcvd_idx == self._sent_idx:
            raise StopIteration
        batch = self._data_buffer.pop(self._rcvd_idx).get(self._timeout)
        self._rcvd_idx += 1
        ctx = cpu_pinned(self._pin_device_id) if self._pin_memory else cpu()
        return _as_in_context(pickle.loads(batch) if self._dataset is None else batch, ctx)

    next = __next__
