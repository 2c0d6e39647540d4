"""A device's memory, which is kept for reuse because CUDA allocates and frees slowly."""

import threading
from collections.abc import Callable

import numpy as np

from symbind.compiler.program import ALIGNMENT
from symbind.graph.types import Array

_SMALLEST_STEP = 512


def bytes_at(address: int, nbytes: int) -> dict[str, object]:
    """NumPy's array interface for writable memory."""
    return {"shape": (nbytes,), "typestr": "|u1", "data": (address, False), "version": 3}


class Lease:
    """The base of every view of a block. It gives the block back when the last of them has gone.

    Pending work holds its views until its streams have finished, so nothing is reused too early.
    """

    def __init__(self, pool: "Pool", block: Array, nbytes: int, free: list[Array]) -> None:
        self.pool, self._block, self._free = pool, block, free
        address = block.ctypes.data
        self.__array_interface__ = bytes_at(address + -address % ALIGNMENT, nbytes)

    def __del__(self) -> None:
        self._free.append(self._block)  # A finalizer may run inside any lock, so it takes none.


def pool_of(array: Array) -> "Pool | None":
    """The pool that an array's memory came from, if any."""
    base: object = array
    while isinstance(base, np.ndarray):
        base = base.base
    return base.pool if isinstance(base, Lease) else None


class Pool:
    """Safe from any thread. It holds at most `capacity` bytes, in use and free together."""

    def __init__(
        self, allocate: Callable[[int], Array], release: Callable[[Array], None], capacity: float
    ) -> None:
        self.capacity = capacity
        self.reserved = 0
        self._allocate, self._release = allocate, release
        self._free: dict[int, list[Array]] = {}
        self._lock = threading.RLock()

    def take(self, nbytes: int) -> Array:
        """Aligned bytes of any contents. Raises MemoryError if there is no room."""
        # Sizes come in eighths of a power of two, so that arrays of similar sizes share blocks.
        step = max(_SMALLEST_STEP, 1 << max(nbytes.bit_length() - 4, 0))
        size = -(-max(nbytes, 1) // step) * step + ALIGNMENT
        with self._lock:
            free = self._free.setdefault(size, [])
            block = free.pop() if free else self._new_block(size)
            return np.asarray(Lease(self, block, nbytes, free))

    def empty_cache(self) -> None:
        """Give up the blocks that are not in use."""
        with self._lock:
            for size, free in list(self._free.items()):
                while free:
                    self.reserved -= size
                    self._release(free.pop())

    def _new_block(self, size: int) -> Array:
        if self.reserved + size > self.capacity:
            self.empty_cache()
        if self.reserved + size > self.capacity:
            raise MemoryError
        try:
            block = self._allocate(size)
        except MemoryError:
            self.empty_cache()
            block = self._allocate(size)
        self.reserved += size
        return block
