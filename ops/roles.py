"""What operators need of their inputs, which decides where a graph must be cut into pieces."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from enum import IntEnum
from operator import attrgetter
from typing import Any, Protocol, TypeAlias

from symbind.graph import Layer, Port, TensorType, layers_of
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
    bodies_on_host: gives those bodies, which need not be just the layer's own.
    stays: whether control flow is better traced, given the variables that its bodies must know.
    takes_container, makes_container: whether its first input, or output, may be no tensor.
    """

    known: frozenset[str] = frozenset()
    measured: frozenset[str] = frozenset()
    is_counted: bool = False
    on_host: Callable[..., Any] | None = None
    bodies_on_host: Callable[[Layer], Sequence[Sequence[Port]]] = attrgetter("subgraphs")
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


def uses_in_body(body: Sequence[Port]) -> dict[str, Use] | None:
    """How a body uses each variable, if it can be traced once those that it must know are."""
    uses: dict[str, Use] = {}
    wanted = {port.layer: Use.READ for port in body}
    for layer in reversed(layers_of(body)):
        roles, use = roles_of(layer), wanted[layer]
        if layer.is_variable:
            uses[layer.name] = max(use, uses.get(layer.name, use))
        is_control = bool(layer.subgraphs) and roles.on_host is not None
        own = uses_with_bodies(layer) if is_control else uses_of(layer)
        is_loose = roles.takes_container or roles.makes_container
        if own is None or roles.is_counted or is_loose or (use is Use.KNOWN and is_random(layer)):
            return None
        for port, role in zip(layer.inputs, own, strict=True):
            passed = use if role is Use.READ else role
            wanted[port.layer] = max(passed, wanted.get(port.layer, passed))
    return uses


def uses_with_bodies(layer: Layer) -> list[Use] | None:
    """How control flow uses each input. None, if it is better run between pieces."""
    uses: dict[str, Use] = {}
    for body in layer.subgraphs:
        if (own := uses_in_body(body)) is None:
            return None
        uses |= {name: max(use, uses.get(name, use)) for name, use in own.items()}
    stays = roles_of(layer).stays
    if stays is None or not stays(layer, [name for name in uses if uses[name] is Use.KNOWN]):
        return None
    found = uses_of(layer)
    for name, at in captures(layer).items():
        found[at] = uses.get(name, Use.MEASURED)
    return found


def is_random(layer: Layer) -> bool:
    call = call_of(layer)
    inner = (x for body in layer.subgraphs for x in layers_of(body))
    return (call is not None and "random" in call.operator.supplied) or any(map(is_random, inner))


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
