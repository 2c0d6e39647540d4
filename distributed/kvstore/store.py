"""The store of one process, and the base of those that span the ranks of a job."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from symbind.base import MXNetError, as_list
from symbind.formats import files
from symbind.kvstore.base import Key, KVStoreBase
from symbind.kvstore.transfers import Copies, Transfers
from symbind.ndarray import NDArray, sparse
from symbind.optimizer import Optimizer, Updater


class KVStore(KVStoreBase):
    """Arrays by key. Make one with `mx.kv.create`.

    Each method takes a key or a list of keys, and for each key an array, or a list with an array
    for each context. Where there are several workers, all must make the same calls.
    """

    def __init__(self, kind: str = "local") -> None:
        self._kind = kind
        self._values: dict[Key, NDArray] = {}
        self._updater: Callable[[Any, Any, Any], object] | None = None
        self._transfers = Transfers()

    @property
    def type(self) -> str:
        return self._kind

    def _barrier(self) -> None:
        """Wait until all workers have come this far. Scripts for MXNet use this name."""

    def _copy_from_root(self, keys: Sequence[Key], arrays: Sequence[NDArray]) -> None:
        """Replace each array by that of rank 0."""

    def totals(self, keys: Sequence[Key], parts: Copies) -> list[NDArray]:
        if all(len(arrays) == 1 for arrays in parts):
            return [arrays[0] for arrays in parts]
        return self._transfers.sums(keys, parts)

    def synchronize(self, keys: Sequence[Key], copies: Copies) -> None:
        self._copy_from_root(keys, [arrays[0] for arrays in copies])
        self.spread(keys, copies)

    def spread(self, keys: Sequence[Key], copies: Copies) -> None:
        self._transfers.spread(keys, copies)

    def init(self, key: Any, value: Any) -> None:
        """Store a copy of rank 0's value under a new key."""
        by_key = grouped(key, value)
        if taken := [name for name in by_key if name in self._values]:
            raise MXNetError(f"The store has the keys {taken} already")
        values = {name: arrays[0].copy() for name, arrays in by_key.items()}
        self._copy_from_root(list(values), list(values.values()))
        self._values.update(values)

    def push(self, key: Any, value: Any, priority: int = 0) -> None:
        """Store the sum of the arrays; with an optimizer, take it as the value's gradient."""
        by_key = self._checked(key, value)
        keys = list(by_key)
        sums, stored = self.totals(keys, list(by_key.values())), [self._values[k] for k in keys]
        if isinstance(self._updater, Updater):
            self._updater(keys, sums, stored)
            return
        for name, total, array in zip(keys, sums, stored, strict=True):
            if self._updater is None:
                total.copyto(array)
            else:
                self._updater(name, total, array)

    def pull(
        self, key: Any, out: Any = None, priority: int = 0, ignore_sparse: bool = True
    ) -> None:
        """Copy the stored value into each array of `out`, sparse ones too."""
        for name, arrays in self._checked(key, out).items():
            for array in arrays:
                self._values[name].copyto(array)

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        """`push`, and then `pull` into `out`, or else back into `value`."""
        self.push(key, value, priority)
        self.pull(key, value if out is None else out, priority)

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        """`init`, and then `pull`."""
        self.init(key, value)
        self.pull(key, out, priority)

    def set_optimizer(self, optimizer: Optimizer) -> None:
        """Have each `push` update the stored values."""
        self._set_updater(Updater(optimizer))

    def _set_updater(self, updater: Callable[[Any, Any, Any], object]) -> None:
        """Have each `push` call `updater(key, sum, stored)`. MXNet's tutorial uses this name."""
        self._updater = updater

    def save_optimizer_states(self, fname: str, dump_optimizer: bool = False) -> None:
        files.write(fname, self._optimizer_updater().get_states())

    def load_optimizer_states(self, fname: str) -> None:
        self._optimizer_updater().set_states(files.read_bytes(fname))

    @staticmethod
    def is_capable(capability: str) -> bool:
        """Whether the store can do this: it can run an "optimizer"."""
        return capability.lower() == KVStore.OPTIMIZER

    def set_gradient_compression(self, compression_params: object) -> NoReturn:
        raise MXNetError("symbind does not compress gradients. See docs/differences.md.")

    def row_sparse_pull(
        self, key: Any, out: Any = None, priority: int = 0, row_ids: Any = None
    ) -> None:
        """Give each array of `out` just the rows `row_ids` of the stored value.

        `row_ids` is one array for all, or is nested as `out` is.
        """
        if row_ids is None:
            raise MXNetError("row_sparse_pull needs row_ids")
        places = [(name, x) for name, arrays in self._checked(key, out).items() for x in arrays]
        ids = [x for group in as_list(row_ids) for x in as_list(group)]
        if len(ids) not in (1, len(places)):
            raise MXNetError(f"Got {len(ids)} arrays of row_ids for {len(places)} arrays of out")
        for (name, array), rows in zip(places, itertools.cycle(ids)):
            sparse.retain(self._values[name], rows).copyto(array)

    def _optimizer_updater(self) -> Updater:
        if not isinstance(self._updater, Updater):
            raise MXNetError("The store has no optimizer: call set_optimizer first")
        return self._updater

    def _checked(self, key: Any, value: Any) -> dict[Key, list[NDArray]]:
        by_key = grouped(key, value)
        for name, arrays in by_key.items():
            if name not in self._values:
                raise MXNetError(f"The store has no key {name!r}: init it first")
            if (shapes := {x.shape for x in arrays}) != {shape := self._values[name].shape}:
                raise MXNetError(f"The key {name!r} has shape {shape}, not {sorted(shapes)}")
        return by_key


def grouped(key: Any, value: Any) -> dict[Key, list[NDArray]]:
    """The arrays of each key. A key that is listed twice has those of both."""
    keys, values = (key, value) if isinstance(key, list | tuple) else ([key], [value])
    if not isinstance(values, list | tuple) or len(keys) != len(values):
        raise MXNetError(f"The keys {keys} need a list of as many values")
    by_key: dict[Key, list[NDArray]] = {}
    for name, given in zip(keys, values, strict=True):
        arrays = as_list(given)
        if not arrays or not all(isinstance(array, NDArray) for array in arrays):
            raise MXNetError(f"The key {name!r} needs an NDArray, or a list of them")
        by_key.setdefault(name, []).extend(arrays)
    return by_key
