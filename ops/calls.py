"""A layer together with its operator: parsed attributes, and names for inputs and outputs."""

import weakref
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from symbind.base import MXNetError, did_you_mean
from symbind.graph import Layer, Port, layers_of
from symbind.ops import registry
from symbind.ops.declaration import Operator
from symbind.ops.definition import Feed, variadic_name

Fact = TypeVar("Fact")


@dataclass(frozen=True)
class Call:
    """What a layer asks of its operator. Inputs past `input_names` are the variadic ones."""

    operator: Operator
    values: Mapping[str, Any]
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]

    def by_name(self, facts: Sequence[Fact | None]) -> dict[str, Any]:
        """The attribute values, and whatever is known of the inputs, as a rule asks for them."""
        known = dict(self.values)
        known.update((n, f) for n, f in zip(self.input_names, facts, strict=False) if f is not None)
        if self.operator.variadic is not None:
            known[self.operator.variadic] = tuple(facts[len(self.input_names) :])
        return known

    def by_position(self, answer: Mapping[str, Any]) -> dict[int, Any]:
        """What a rule's answer says of the inputs."""
        found = dict(enumerate(map(answer.get, self.input_names)))
        if self.operator.variadic is not None:
            found.update(enumerate(answer.get(self.operator.variadic, ()), len(self.input_names)))
        return {at: fact for at, fact in found.items() if fact is not None}

    def parameters(self, count: int) -> tuple[str | None, ...]:
        """The parameter of the operator's body that takes each of `count` inputs."""
        return self.input_names + (self.operator.variadic,) * (count - len(self.input_names))

    def input_name(self, position: int) -> str:
        extra = position - len(self.input_names)
        return self.input_names[position] if extra < 0 else variadic_name(extra)


def make_call(operator: Operator, attrs: Mapping[str, str], input_count: int) -> Call:
    """Check attributes, and the number of inputs, against an operator."""
    operator = operator.specialized(attrs)
    if operator.count and operator.count in operator.attributes and operator.count not in attrs:
        attrs = {**attrs, operator.count: str(input_count)}
    values = operator.parse(attrs)
    needed = operator.input_names(values)
    spare = [n for n in operator.inputs if n not in needed and operator.inputs_rule is None]
    names = (*needed, *spare)[:input_count]
    if input_count < len(needed) or (input_count > len(names) and operator.variadic is None):
        raise MXNetError(f"expected the inputs ({', '.join(needed)}), but got {input_count}")
    return Call(operator, values, names, operator.output_names(values))


_calls: weakref.WeakKeyDictionary[Layer, tuple[Operator, Call]] = weakref.WeakKeyDictionary()
# Layers that read alike share a call, so blocks and buckets that repeat are parsed once.
_shared_calls: weakref.WeakValueDictionary[Hashable, Call] = weakref.WeakValueDictionary()


def call_of(layer: Layer) -> Call | None:
    """None for a variable, and for an operator that is not known."""
    if layer.op is None or (operator := registry.find(layer.op)) is None:
        return None
    if (kept := _calls.get(layer)) is None or kept[0] is not operator:
        with blamed_on(layer):
            kept = _calls[layer] = operator, _shared_call(operator, layer.attrs, len(layer.inputs))
    return kept[1]


def _shared_call(operator: Operator, attrs: Mapping[str, str], input_count: int) -> Call:
    key = operator.specialized(attrs), input_count, *attrs.items()
    if (call := _shared_calls.get(key)) is None:
        call = _shared_calls[key] = make_call(operator, attrs, input_count)
    return call


# An operator's body is plain Python, so nonsense in a model can also surface as a failed unpacking
# or division.
FAULTS = (MXNetError, ArithmeticError, IndexError, MemoryError, ValueError)


class NeedsRun(MXNetError):
    """A layer cannot be planned as one program, but a session can run it between pieces."""


class blamed_on:
    """Reports a failure in this block as this layer's. `details` are read only then."""

    __slots__ = ("_details", "_layer")

    def __init__(self, layer: Layer, details: Iterable[str] = ()) -> None:
        self._layer, self._details = layer, details

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, FAULTS):
            layer = self._layer
            lines = [f"Layer {layer.name!r} ({layer.op or 'variable'}): {error}", *self._details]
            if layer.origin:
                lines.append(f"made at {layer.origin}")
            cause = None if isinstance(error, MXNetError) else error
            blamed = NeedsRun if isinstance(error, NeedsRun) else MXNetError
            raise blamed("\n  ".join(lines)) from cause


def require_known_operators(layers: Iterable[Layer]) -> None:
    """Name every operator that is missing, at once."""
    names = {layer.op for layer in layers if layer.op is not None}
    if missing := sorted(name for name in names if registry.find(name) is None):
        hint = did_you_mean(missing[0], (operator.name for operator in registry.operators()))
        raise MXNetError(f"These operators are not supported: {', '.join(missing)}.{hint}")


def declared_outputs(layer: Layer) -> tuple[str, ...]:
    """Nothing for a layer that cannot run, so that it can still be listed, saved and cut off."""
    try:
        call = call_of(layer)
    except MXNetError:
        return ()
    return () if call is None else call.output_names


def output_name(port: Port) -> str:
    layer = port.layer
    if layer.is_variable:
        return layer.name
    if port.output < len(names := declared_outputs(layer)):
        return f"{layer.name}_{names[port.output]}"
    return f"{layer.name}_output{port.output or ''}"


def output_counts(outputs: Sequence[Port]) -> dict[Layer, int]:
    """Every layer, in order, with its number of outputs: as declared, or else as used."""
    counts = {layer: len(declared_outputs(layer)) or 1 for layer in layers_of(outputs)}
    for layer, output in (*outputs, *(port for user in counts for port in user.inputs)):
        counts[layer] = max(counts[layer], output + 1)
    return counts


def bodies_of(layer: Layer) -> list[tuple[Sequence[Port], dict[str, Feed]]]:
    """The outputs of each body of a control-flow layer, and what feeds each of its variables."""
    if (call := call_of(layer)) is None or call.operator.feeds_rule is None:
        return []
    bodies: list[tuple[Sequence[Port], dict[str, Feed]]] = []
    with blamed_on(layer):
        if len(all_feeds := call.operator.feeds_rule(call.values)) != len(layer.subgraphs):
            raise MXNetError(f"expected {len(all_feeds)} bodies, not {len(layer.subgraphs)}")
        for outputs, feeds in zip(layer.subgraphs, all_feeds, strict=True):
            names = dict.fromkeys(inner.name for inner in layers_of(outputs) if inner.is_variable)
            if len(names) != len(feeds) or not all(0 <= at < len(layer.inputs) for at, _ in feeds):
                raise MXNetError("its inputs do not fit the variables of its bodies")
            bodies.append((outputs, dict(zip(names, feeds, strict=True))))
    return bodies


def variable_names(outputs: Iterable[Port]) -> tuple[list[str], list[str]]:
    """The arguments, and the auxiliary states. Variables that share a name are one variable."""
    layers = layers_of(outputs)
    states = {
        port.layer.name
        for layer in layers
        if layer.op and (call := call_of(layer)) and call.operator.states
        for name, port in zip(call.input_names, layer.inputs, strict=False)
        if name in call.operator.states and port.layer.is_variable
    }
    states.update(
        layer.inputs[feeds[name].position].layer.name
        for layer in layers
        if layer.subgraphs
        for body, feeds in bodies_of(layer)
        for name in variable_names(body)[1]
    )
    names = dict.fromkeys(layer.name for layer in layers if layer.is_variable)
    return [n for n in names if n not in states], [n for n in names if n in states]
