"""What training needs of any store, and the way to register one's own."""

from collections.abc import Sequence
from typing import Any, ClassVar

from symbind.base import as_list
from symbind.base.registry import Class
from symbind.kvstore.transfers import Copies
from symbind.ndarray import NDArray
from symbind.optimizer import Optimizer

__all__ = ["KVStoreBase", "TestStore"]

Key = int | str


class KVStoreBase:
    """The base of stores. A subclass defines `broadcast` and `pushpull`, which get one key a call.

    One that spans several workers also defines `rank` and `num_workers`.
    """

    OPTIMIZER = "optimizer"
    kv_registry: ClassVar[dict[str, Any]] = {}

    @staticmethod
    def register(klass: Class) -> Class:
        """A class decorator that lets `create` find a store by its name, in any case."""
        KVStoreBase.kv_registry[klass.__name__.lower()] = klass
        return klass

    @property
    def type(self) -> str:
        return self.__class__.__name__.lower()

    @property
    def rank(self) -> int:
        """This process's number among the workers."""
        return 0

    @property
    def num_workers(self) -> int:
        return 1

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        """Copy rank 0's `value` into each array of `out`."""
        raise NotImplementedError(f"The store {self.type} must define broadcast")

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        """Copy the sum of all workers' arrays into each of `out`, or else back into `value`."""
        raise NotImplementedError(f"The store {self.type} must define pushpull")

    @staticmethod
    def is_capable(capability: str) -> bool:
        """Whether the store can do this, such as run an "optimizer"."""
        return False

    def set_optimizer(self, optimizer: Optimizer) -> None:
        raise NotImplementedError(f"The store {self.type} runs no optimizer")

    def save_optimizer_states(self, fname: str, dump_optimizer: bool = False) -> None:
        raise NotImplementedError(f"The store {self.type} runs no optimizer")

    def load_optimizer_states(self, fname: str) -> None:
        raise NotImplementedError(f"The store {self.type} runs no optimizer")

    def _buckets(self, keys: Sequence[Key], arrays: Sequence[NDArray]) -> list[list[Key]]:
        """The keys that `totals` adds up together. The last come first, as their gradients do."""
        return [list(keys)]

    def totals(self, keys: Sequence[Key], parts: Copies) -> list[NDArray]:
        """The sum of each key's parts on all workers, to be read before the next call.

        Nothing is stored, and the parts stay as they are.
        """
        sums = [arrays[0].copy() for arrays in parts]
        for key, arrays, total in zip(keys, parts, sums, strict=True):
            self.pushpull(key, list(arrays), out=[total])
        return sums

    def synchronize(self, keys: Sequence[Key], copies: Copies) -> None:
        """Give all of a key's copies, on all workers, the values of rank 0's first."""
        for key, arrays in zip(keys, copies, strict=True):
            self.broadcast(key, arrays[0].copy(), list(arrays))

    def spread(self, keys: Sequence[Key], copies: Copies) -> None:
        """Give all of a key's copies in this process the values of the first."""
        for first, *others in copies:
            for copy in others:
                first.copyto(copy)


@KVStoreBase.register
class TestStore(KVStoreBase):
    """The least that a store can be. It keeps nothing."""

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        for array in as_list(out):
            array[:] = value

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        first, *others = as_list(value)
        total = sum((array.as_in_context(first.context) for array in others), first)
        self.broadcast(key, total, value if out is None else out)
