"""A cache of what was used last, which threads share without a lock."""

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
        """A None from `make` is not kept."""
        if (value := self._values.get(key)) is None:
            if (made := make()) is None:
                return made
            value = self._values.setdefault(key, made)
        try:
            self._values.move_to_end(key)
            while len(self._values) > self._most:
                self._values.popitem(last=False)
        except KeyError:
            pass  # Another thread has dropped it.
        return value

    def values(self) -> list[Value]:
        """The most recently used comes last."""
        return list(self._values.values())

    def discard(self, key: Key) -> None:
        self._values.pop(key, None)

    def clear(self) -> None:
        self._values.clear()
