"""What operators need of their inputs, which decides where a graph must be cut into pieces."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Protocol, TypeAlias

from symbind.graph import Layer, TensorType
from symbind.graph.types import Array
from symbind.ops.calls import call_of

# What passes between pieces: a tensor, a sequence of them, or an optional that is empty.
Value: TypeAlias = Array | Sequence[Array] | None

CONTAINER = "__container__"  # the attribute of a variable that is a sequence or an optional


class Subroutine(Protocol):
    """A body of control flow that runs on its own, with the values that it captures."""

    def __call__(self, arguments: Sequence[Value]) -> list[Any]: ...

    def types(self, arguments: Sequence[Value]) -> Sequence[TensorType | None]:
        """Those of its results, as far as they follow without a run."""


@dataclass(frozen=True)
class Roles:
    """known: the inputs whose values a program is planned for.
    measured: those of which only the shape and the element type matter.
    is_counted: whether its data decides the size of an output. See `ops.counted`.
    on_host: computes it between pieces, from values and attributes, and `bodies` if it has any.
    stays: whether control flow is better traced, given the variables that its bodies must know.
    takes_container, makes_container: whether its first input, or output, may be no tensor.
    """

    known: frozenset[str] = frozenset()
    measured: frozenset[str] = frozenset()
    is_counted: bool = False
    on_host: Callable[..., Any] | None = None
    stays: Callable[[Layer, Collection[str]], bool] | None = None
    takes_container: bool = False
    makes_container: bool = False


ROLES: dict[str, Roles] = {}
_PLAIN = Roles()


class Use(IntEnum):
    MEASURED = 0
    READ = 1
    KNOWN = 2


def roles_of(layer: Layer) -> Roles:
    call = call_of(layer)
    return _PLAIN if call is None else ROLES.get(call.operator.name, _PLAIN)


def uses_of(layer: Layer) -> list[Use]:
    """How a layer uses each input. Its bodies may need more."""
    uses, roles, call = [Use.READ] * len(layer.inputs), roles_of(layer), call_of(layer)
    for at, name in enumerate(call.input_names if call else ()):
        if name in roles.known or name in roles.measured:
            uses[at] = Use.KNOWN if name in roles.known else Use.MEASURED
    return uses


def argument(position: int) -> str:
    """The name of a body's variable for one of its own inputs."""
    return f"argument{position}"


def captured(position: int) -> str:
    """Its name for a value of the graph around it, among the layer's last `num_captured` inputs."""
    return f"captured{position}"


def captures(layer: Layer) -> dict[str, int]:
    """The position of each such input, by that name."""
    call = call_of(layer) if layer.subgraphs else None
    others = 0 if call is None else len(layer.inputs) - len(call.input_names)
    count = int(layer.attrs.get("num_captured", others))
    return {captured(at): len(layer.inputs) - count + at for at in range(count)}
