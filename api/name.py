"""Scopes that decide what layers are called."""

from typing import ClassVar, Self

from symbind.base.scopes import ScopeStack
from symbind.graph.names import NameCounter

__all__ = ["NameManager", "Prefix", "current"]


class NameManager:
    """Numbers unnamed layers: `convolution0`, `convolution1`, ...

    In a `with` block it takes over for the thread that entered it, and counts from 0. Outside any
    block all threads share one manager, so that their names never collide.
    """

    current: ClassVar["ScopeStack[NameManager]"]

    def __init__(self) -> None:
        self._names = NameCounter()

    def get(self, name: str | None, hint: str) -> str:
        """The name of a layer that the user called `name`. `hint` tells its operator."""
        return name or self._names.next_name(hint)

    def __enter__(self) -> Self:
        _scopes.push(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _scopes.pop()


class Prefix(NameManager):
    """Puts `prefix` before the name of every layer made in its `with` block."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def get(self, name: str | None, hint: str) -> str:
        return self._prefix + super().get(name, hint)


NameManager.current = _scopes = ScopeStack("names", NameManager())


def current() -> NameManager:
    """The manager that names this thread's layers."""
    return _scopes.top()
