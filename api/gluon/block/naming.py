"""The prefixes of blocks, which decide the names of their parameters and layers."""

from __future__ import annotations

from collections import Counter

from symbind import name as names
from symbind.base.scopes import ScopeStack
from symbind.gluon.parameter import ParameterDict


class NameScope:
    """In a `with` block, new blocks and layers are named after its owner, if that has a prefix."""

    def __init__(self, hint: str, prefix: str | None, params: ParameterDict | None) -> None:
        self.is_transparent = prefix == ""
        self._children: Counter[str] = Counter()
        outer = _scopes.top()
        if prefix is None:
            prefix = f"{outer._next_name(hint) if outer else names.current().get(None, hint)}_"
        self.prefix: str = outer.prefix + prefix if outer else prefix
        self.params: ParameterDict
        if params is not None:
            self.params = ParameterDict(params.prefix, params)
        elif outer:
            self.params = ParameterDict(outer.params.prefix + prefix, outer.params._shared)
        else:
            self.params = ParameterDict(prefix)

    def _next_name(self, hint: str) -> str:
        self._children[hint] += 1
        return f"{hint}{self._children[hint] - 1}"

    def __enter__(self) -> NameScope:
        if not self.is_transparent:
            _scopes.push(self)
            names.Prefix(self.prefix).__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self.is_transparent:
            names.current().__exit__(*exception)
            _scopes.pop()


_scopes = ScopeStack[NameScope | None]("blocks", None)
