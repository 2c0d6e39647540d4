"""The stores that span the ranks of an MPI job. There are no servers: each rank holds all keys."""

from collections.abc import Sequence
from typing import Any

from symbind._mpi import collectives
from symbind._mpi.world import join
from symbind.kvstore.base import Key
from symbind.kvstore.store import KVStore, grouped
from symbind.kvstore.transfers import Copies
from symbind.ndarray import NDArray

# A few buckets let most gradients leave early, and each one costs a meeting of the ranks.
_BUCKETS = 6
_LEAST_BUCKET_BYTES, _MOST_BUCKET_BYTES = 128 << 10, 32 << 20


class DistributedKVStore(KVStore):
    """Every rank must make the same calls, with the same keys, in the same order."""

    def __init__(self, kind: str = "dist_sync") -> None:
        super().__init__(kind)
        self._world = join()

    @property
    def rank(self) -> int:
        return self._world.rank

    @property
    def num_workers(self) -> int:
        return self._world.size

    @property
    def local_rank(self) -> int:
        """This process's number among the workers on its machine."""
        return self._world.local_rank

    def _buckets(self, keys: Sequence[Key], arrays: Sequence[NDArray]) -> list[list[Key]]:
        if self.num_workers == 1:
            return super()._buckets(keys, arrays)
        sizes = [array.handle.type.nbytes for array in arrays]
        enough = min(max(sum(sizes) // _BUCKETS, _LEAST_BUCKET_BYTES), _MOST_BUCKET_BYTES)
        buckets: list[list[Key]] = []
        room = 0
        for key, size in zip(reversed(keys), reversed(sizes), strict=True):
            if room <= 0:
                buckets.append([])
                room = enough
            buckets[-1].append(key)
            room -= size
        return buckets

    def totals(self, keys: Sequence[Key], parts: Copies) -> list[NDArray]:
        if self.num_workers == 1:
            return super().totals(keys, parts)
        by_key = dict(zip(keys, parts, strict=True))
        sums = {key: self._transfers.sum_array(key, by_key[key][0]) for key in keys}
        for bucket in self._buckets(keys, list(sums.values())):
            own = super().totals(bucket, [by_key[key] for key in bucket])
            collectives.allreduce(bucket, own, [sums[key] for key in bucket])
        return list(sums.values())

    def _copy_from_root(self, keys: Sequence[Key], arrays: Sequence[NDArray]) -> None:
        collectives.broadcast(keys, arrays, 0)
        self._world.channel.wait()

    def _barrier(self) -> None:
        collectives.barrier()


class HorovodKVStore(DistributedKVStore):
    """As in MXNet, `pushpull` needs no `init`, and a key may be broadcast again."""

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        for name, arrays in grouped(key, value).items():
            if name not in self._values:
                self._values[name] = arrays[0].copy()
        super().pushpull(key, value, out, priority)

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        for name in grouped(key, value):
            self._values.pop(name, None)
        super().broadcast(key, value, out, priority)
