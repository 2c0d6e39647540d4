"""The GPUs of this process, each with its memory, its streams and its loaded kernels."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from symbind.base import MXNetError, settings
from symbind.base.threads import call_with_room
from symbind.compiler.gpu.drivers import Driver, find_drivers
from symbind.compiler.gpu.launches import Kernel
from symbind.compiler.gpu.pool import Pool, pool_of
from symbind.graph.types import UINT8, Array

_MOST_STREAMS = 8
_KERNELS_KEPT = 4096


def stream_count() -> int:
    """How many streams each worker spreads its kernels over."""
    return settings.count_setting("MXNET_GPU_WORKER_NSTREAMS", 1, _MOST_STREAMS)


class Device:
    """Safe from any thread. CUDA makes no context on it until it is used."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.pool = Pool(self._new_block, self._release_block, capacity=0)
        self.load = functools.lru_cache(_KERNELS_KEPT)(self._load)
        self._process = os.getpid()
        self._per_thread = threading.local()

    def allocate(self, nbytes: int) -> Array:
        """Aligned bytes of any contents, which both kernels and NumPy can use."""
        self._refuse_forked()
        if not self.pool.capacity:
            # CUDA itself would go on past this, by paging to the host.
            _, self.pool.capacity = self.memory_info()
        try:
            return self.pool.take(nbytes)
        except (MemoryError, ValueError):
            raise MXNetError(
                f"Out of memory on gpu({self.driver.number}): cannot allocate {nbytes:,} bytes "
                f"beside the {self.pool.reserved:,} in use"
            ) from None

    def memory_info(self) -> tuple[int, int]:
        """Its free and its total bytes, as the driver counts them."""
        self._refuse_forked()
        with self.driver.current():
            return self.driver.memory_info()

    def empty_cache(self) -> None:
        self._refuse_forked()
        self.pool.empty_cache()

    def _refuse_forked(self) -> None:
        if os.getpid() != self._process:
            raise MXNetError("CUDA does not survive a fork: start child processes with `spawn`")

    def _load(self, kernel: Kernel) -> Any:
        """In another thread, as numba needs a deep stack and does not survive Ctrl-C."""

        def load() -> Any:
            with self.driver.current():
                return self.driver.load(kernel)

        self._refuse_forked()
        return call_with_room(load)

    def _release_block(self, block: Array) -> None:
        with self.driver.current():
            self.driver.release(block)

    def _new_block(self, nbytes: int) -> Array:
        with self.driver.current():
            return self.driver.allocate(nbytes)

    @contextlib.contextmanager
    def streams(self, count: int) -> Iterator[Sequence[Any]]:
        """This thread's own streams. However the block ends, they have finished by then.

        So a body that the engine runs holds its variables until the device is done with them.
        """
        self._refuse_forked()
        with self.driver.current(), contextlib.ExitStack() as finishing:
            own = vars(self._per_thread).setdefault("streams", [])
            own += [self.driver.new_stream() for _ in range(count - len(own))]
            for stream in own[:count]:
                finishing.callback(stream.synchronize)
            yield own[:count]


_found: dict[None, list[Device]] = {}


def devices() -> list[Device]:
    """Empty without numba-cuda, and then nothing of CUDA is imported."""
    if None not in _found:
        _found.setdefault(None, [Device(driver) for driver in find_drivers()])
    return _found[None]


def device_of(array: Array) -> Device | None:
    """The device whose memory an array is in, or None for the host's."""
    pool = pool_of(array)
    return next((device for device in devices() if device.pool is pool), None) if pool else None


def as_bytes(array: Array) -> Array:
    """A flat view of a C-contiguous array."""
    return array.reshape(-1).view(UINT8)


def copy(source: Array, target: Array) -> None:
    """Copy between C-contiguous arrays of one size that do not overlap. One must be a device's."""
    device = device_of(target) or device_of(source)
    assert device is not None
    if target.size:
        with device.streams(1) as (stream,):
            device.driver.copy(as_bytes(source), as_bytes(target), stream)
