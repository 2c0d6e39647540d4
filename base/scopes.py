"""The `with` blocks that a thread is in."""

from contextvars import ContextVar
from typing import Generic, TypeVar

Scope = TypeVar("Scope")


class ScopeStack(Generic[Scope]):
    """A stack for each thread, over one shared base. As a class attribute, it reads as the top."""

    def __init__(self, name: str, base: Scope) -> None:
        self._entered = ContextVar[tuple[Scope, ...]](name, default=(base,))

    def top(self) -> Scope:
        return self._entered.get()[-1]

    def push(self, scope: Scope) -> None:
        self._entered.set((*self._entered.get(), scope))

    def pop(self) -> None:
        self._entered.set(self._entered.get()[:-1])

    def __get__(self, instance: object, owner: type | None = None) -> Scope:
        return self.top()
