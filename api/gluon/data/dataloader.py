"""Batches from a data set, made ahead of their use if there are workers."""

from __future__ import annotations

import itertools
import multiprocessing
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from multiprocessing.pool import ThreadPool
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np

from symbind import ndarray
from symbind.base import MXNetError
from symbind.base.errors import BadValue
from symbind.context import Context, cpu, cpu_pinned
from symbind.gluon.data.sampler import BatchSampler, RandomSampler, SequentialSampler
from symbind.gluon.data.workers import Workers
from symbind.ndarray import NDArray
from symbind.runtime.seeds import next_seed

__all__ = ["DataLoader", "ForkingPickler", "default_batchify_fn", "default_mp_batchify_fn"]

Batchify = Callable[[list[Any]], Any]


def default_batchify_fn(data: Sequence[Any]) -> Any:
    """The samples, stacked; for tuples, a list with the stack of each of their parts."""
    if isinstance(data[0], NDArray):
        return ndarray.stack(*data)
    if isinstance(data[0], tuple):
        return [default_batchify_fn(parts) for parts in zip(*data, strict=True)]
    values = np.asarray(data)
    return ndarray.array(values, dtype=values.dtype)


default_mp_batchify_fn = default_batchify_fn


def _as_in_context(data: Any, ctx: Context) -> Any:
    if isinstance(data, list | tuple):
        return [_as_in_context(part, ctx) for part in data]
    return data.as_in_context(ctx) if isinstance(data, NDArray) else data


def _batch(dataset: Any, batchify_fn: Batchify, indices: Iterable[Any]) -> Any:
    return batchify_fn([dataset[index] for index in indices])


class DataLoader:
    """Gives `batchify_fn(samples)` for each list of indices of a batch sampler.

    `num_workers` processes, or with `thread_pool` threads, keep `prefetch` batches ready. Waiting
    for one longer than `timeout` seconds is an error. In processes, each batch gets random numbers
    of its own, which follow from `mx.random.seed`. `auto_reload` is a hint that is not needed.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        shuffle: bool = False,
        sampler: Iterable[Any] | None = None,
        last_batch: str | None = None,
        batch_sampler: Any = None,
        batchify_fn: Batchify | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        prefetch: int | None = None,
        thread_pool: bool = False,
        timeout: float = 120,
        auto_reload: bool = False,
    ) -> None:
        if batch_sampler is None:
            if batch_size is None or (shuffle and sampler is not None):
                raise BadValue("A DataLoader needs a batch_size, and cannot shuffle a sampler")
            if sampler is None:
                sampler = (RandomSampler if shuffle else SequentialSampler)(len(dataset))
            batch_sampler = BatchSampler(sampler, batch_size, last_batch or "keep")
        elif shuffle or any(option is not None for option in (batch_size, sampler, last_batch)):
            raise BadValue(
                "A batch_sampler leaves no use for batch_size, shuffle, sampler or last_batch"
            )
        self._dataset, self._batch_sampler = dataset, batch_sampler
        self._batchify_fn = batchify_fn or default_batchify_fn
        self._pin_memory, self._pin_device_id = pin_memory, pin_device_id
        self._num_workers, self._thread_pool, self._timeout = (
            max(num_workers, 0),
            thread_pool,
            timeout,
        )
        self._prefetch = max(2 * self._num_workers if prefetch is None else prefetch, 1)
        self._crew: _Crew | None = None

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        make = partial(_batch, self._dataset, self._batchify_fn)
        if not self._num_workers:
            batches: Iterator[Any] = map(make, self._batch_sampler)
        else:
            if self._crew is None or not self._crew.is_sound():
                self._crew = _Crew(self._num_workers, make, self._thread_pool)
            batches = self._crew.batches(iter(self._batch_sampler), self._prefetch, self._timeout)
        if not self._pin_memory:
            return batches
        return (_as_in_context(batch, cpu_pinned(self._pin_device_id)) for batch in batches)

    def refresh(self) -> None:
        """Have the next pass start new workers, which see the data set as it is then."""
        self._crew = None

    clean = refresh

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_crew": None}


class _Crew:
    """Threads that make batches, or wait for processes that do. They end when it is dropped."""

    def __init__(self, count: int, make: Callable[[Any], Any], in_threads: bool) -> None:
        self._processes = None if in_threads else Workers(count, make)
        self._make = self._processes or (lambda indices, seed: make(indices))
        self._threads = ThreadPool(count)
        self._stop = weakref.finalize(self, _stop, self._threads, self._processes, os.getpid())

    def is_sound(self) -> bool:
        return self._stop.alive and (self._processes is None or self._processes.are_alive())

    def batches(self, sampler: Iterator[Any], prefetch: int, timeout: float) -> Iterator[Any]:
        first_seed = int(next_seed(cpu()).view(np.uint64)[0])
        tasks = zip(sampler, itertools.count(first_seed))
        started = (self._threads.apply_async(self._make, task) for task in tasks)
        return self._results(list(itertools.islice(started, prefetch)), started, timeout)

    def _results(self, pending: list[Any], started: Iterator[Any], timeout: float) -> Iterator[Any]:
        while pending:
            pending += itertools.islice(started, 1)
            try:
                batch = pending.pop(0).get(timeout)
            except multiprocessing.TimeoutError:
                self._stop()
                raise _late(timeout) from None
            yield batch if self._processes is None else _on_host(batch)


def _on_host(batch: Any) -> Any:
    """What a worker put in MXNet's shared memory has come by value, and is an ordinary array."""
    if type(batch) in (list, tuple):
        return type(batch)(map(_on_host, batch))
    is_shared = isinstance(batch, NDArray) and batch.context.device_type == "cpu_shared"
    return batch.as_in_context(cpu()) if is_shared else batch


def _stop(threads: ThreadPool, processes: Workers | None, owner: int) -> None:
    if processes is not None:
        processes.stop()
    if os.getpid() == owner:
        threads.terminate()


def _late(timeout: float) -> MXNetError:
    return MXNetError(f"No batch has come for {timeout} seconds; see the DataLoader's timeout")
