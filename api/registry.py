"""Functions that register the subclasses of a class by name, and create them from text."""

from collections.abc import Callable
from typing import Any

from symbind.base.registry import Registry

__all__ = ["get_alias_func", "get_create_func", "get_register_func", "get_registry"]


def get_registry(base_class: type) -> dict[str, type]:
    """A copy of the table of registered subclasses, by name."""
    return dict(Registry(base_class, base_class.__name__).classes)


def get_register_func(base_class: type, nickname: str) -> Callable[..., Any]:
    """`register(klass, name=None)`, which also serves as a decorator."""
    return Registry(base_class, nickname).register


def get_alias_func(base_class: type, nickname: str) -> Callable[..., Any]:
    """`alias(*names)`, a decorator that registers a class under further names."""
    return Registry(base_class, nickname).alias


def get_create_func(base_class: type, nickname: str) -> Callable[..., Any]:
    """`create(name, ...)`, which also takes an instance, a configuration, or JSON."""
    return Registry(base_class, nickname).create
