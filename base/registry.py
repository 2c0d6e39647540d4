"""Classes by name, for the metrics, initializers and optimizers that scripts choose with text."""

import json
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

from symbind.base.errors import MXNetError, did_you_mean

Base = TypeVar("Base")
Class = TypeVar("Class", bound=type)

_subclasses: dict[type, dict[str, Any]] = {}


class Registry(Generic[Base]):
    """Names are not case-sensitive, and a later class takes a name from an earlier one.

    All registries of one base class share their names.
    """

    def __init__(self, base: type[Base], kind: str) -> None:
        self.classes: dict[str, type[Base]] = _subclasses.setdefault(base, {})
        self._base = base
        self._kind = kind

    def register(self, klass: Class, name: str | None = None) -> Class:
        """Let `create` find a class by its own name, or by `name`. It serves as a decorator."""
        if not (isinstance(klass, type) and issubclass(klass, self._base)):
            raise MXNetError(f"{klass!r} is not a subclass of {self._base.__name__}")
        self.classes[(name or klass.__name__).lower()] = klass
        return cast(Class, klass)

    def alias(self, *names: str) -> Callable[[Class], Class]:
        """A class decorator that registers further names."""

        def register(klass: Class) -> Class:
            for name in names:
                self.register(klass, name)
            return klass

        return register

    def create(self, name: Any = None, /, *args: Any, **kwargs: Any) -> Base:
        """An instance, from a name and arguments, a configuration, or either of them as JSON."""
        if isinstance(name, self._base):
            return name
        if isinstance(name, str) and name.startswith(("[", "{")):
            name = self._parse(name)
        match name:
            case None:
                name = kwargs.pop(self._kind, None) or kwargs.pop("name", None)
            case dict():
                kwargs = dict(name)
                name = kwargs.pop(self._kind, None)
            case [str(), dict()]:
                name, kwargs = name
        if not isinstance(name, str) or name.lower() not in self.classes:
            hint = did_you_mean(str(name).lower(), self.classes)
            known = ", ".join(sorted(self.classes))
            raise MXNetError(f"There is no {self._kind} called {name!r}.{hint} Known: {known}.")
        return self.classes[name.lower()](*args, **kwargs)

    def _parse(self, text: str) -> Any:
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            raise MXNetError(f"The {self._kind} {text[:80]!r} is not valid JSON") from None
