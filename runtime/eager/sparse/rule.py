"""What an operator needs to work on stored entries alone."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from symbind.formats.entries import Entries
from symbind.graph.types import INT64, Array
from symbind.ops.primitives import convert
from symbind.runtime.buffer import Buffer

Attrs: TypeAlias = Mapping[str, Any]  # parsed, but for hints, which stay text
Values: TypeAlias = Entries | Array
Storing: TypeAlias = Callable[[Attrs, Sequence[str]], str | None]
Compute = TypeVar("Compute", bound=Callable[..., Values | None])


class Rule(NamedTuple):
    """stype: the result's storage type, from the inputs'. None, where the operator is dense.
    compute: the result, from `(attrs, *inputs)`. None leaves this case to the dense operator.
    gradient: an input's, from `(attrs, position, grad, *inputs)`. By default, the dense one.
    """

    stype: Storing
    compute: Callable[..., Values | None]
    gradient: Callable[..., Values | None] | None


RULES: dict[str, Rule] = {}


def rule(
    *names: str, stype: Storing, gradient: Callable[..., Values | None] | None = None
) -> Callable[[Compute], Compute]:
    def register(compute: Compute) -> Compute:
        RULES.update(dict.fromkeys(names, Rule(stype, compute, gradient)))
        return compute

    return register


def first_is(stype: str, result: str) -> Storing:
    return lambda attrs, stypes: result if stypes[0] == stype else None


def is_set(attrs: Attrs, hint: str, default: bool = False) -> bool:
    return str(attrs.get(hint, default)).lower() in ("true", "1")


def indices_in(buffer: Buffer) -> Array:
    return convert(buffer.to_numpy().reshape(-1), INT64)
