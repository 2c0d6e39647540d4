"""Scopes that annotate layers."""

from collections.abc import Mapping
from typing import ClassVar, Self

from symbind.base.errors import BadValue
from symbind.base.scopes import ScopeStack

__all__ = ["AttrScope", "current"]


class AttrScope:
    """Gives attributes to every layer that this thread makes in its `with` block. Scopes nest.

    with mx.AttrScope(lr_mult="0.1"):
        net = mx.sym.FullyConnected(net, num_hidden=10)
    """

    current: ClassVar["ScopeStack[AttrScope]"]

    def __init__(self, **attrs: str) -> None:
        for key, value in attrs.items():
            if not isinstance(value, str):
                raise BadValue(f"The attribute {key} must be a string, not {value!r}")
        self._attrs = attrs

    def get(self, attr: Mapping[str, str] | None) -> dict[str, str]:
        """The scope's attributes, overridden by a layer's own."""
        return {**self._attrs, **(attr or {})}

    def __enter__(self) -> Self:
        _scopes.push(AttrScope(**current().get(self._attrs)))
        return self

    def __exit__(self, *exception: object) -> None:
        _scopes.pop()


AttrScope.current = _scopes = ScopeStack("attributes", AttrScope())


def current() -> AttrScope:
    """All the scopes that this thread is in, as one."""
    return _scopes.top()
