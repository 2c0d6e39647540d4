"""A cache of what was used last, which threads share without a lock."""

import contextlib
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class Recent(Generic[Key, Value]):
    """Keeps `most` values. Threads that miss one key at once may each make a value for it."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._values: OrderedDict[Key, Value] = OrderedDict()

    def __len__(self) -> int:
        return len(self._values)

    def get(self, key: Key, make: Callable[[], Value]) -> Value:
        if (value := self._values.get(key)) is None:
            value = self._values.setdefault(key, make())
        with contextlib.suppress(KeyError):  # Another thread may have dropped it.
            self._values.move_to_end(key)
            while len(self._values) > self._most:
                self._values.popitem(last=False)
        return value

    def values(self) -> list[Value]:
        """The most recently used comes last."""
        return list(self._values.values())

    def clear(self) -> None:
        self._values.clear()
