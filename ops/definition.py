"""How an operator is defined: one function, whose signature is its declaration.

    @operator("FullyConnected", inputs=_maybe_bias, shapes=_dense_shapes)
    def fully_connected(
        data: Tensor, weight: Tensor, bias: Tensor | None = None,
        *, num_hidden: int, no_bias: bool = False,
    ) -> Tensor:

Positional parameters are inputs, keyword parameters are typed attributes, and the body is the
decomposition into primitives. Running the body gives the outputs' shapes, and differentiating
what it built gives the gradient. Rules add only what the body cannot tell.
"""

import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, TypeVar

from symbind.base import MXNetError
from symbind.ops import registry
from symbind.ops.attributes import REQUIRED, Attribute, parser_for, to_text
from symbind.ops.primitives import Tensor

# An input that is an auxiliary state. The body changes it by returning `Updated`.
State = Annotated[Tensor, "state"]
# An input whose element type is its own affair, such as indices, labels or a condition.
AnyType = Annotated[Tensor, "any type"]

# Keyword parameters that are supplied, and are no attributes: `is_train: bool`, `random: Random`,
# `output: Shape` (the inferred shape of the first output) and `bodies: Sequence[Body]`.
SUPPLIED = frozenset({"is_train", "random", "output", "bodies"})

MAX_OUTPUTS = 100_000

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Updated:
    """What a body returns when it changes states: its outputs, and new values by input name."""

    outputs: Tensor | Sequence[Tensor]
    states: Mapping[str, Tensor]


def variadic_name(position: int) -> str:
    """The name of one of `*inputs`, in messages and in `Updated`."""
    return f"arg{position}"


class Feed(NamedTuple):
    """The input of a control-flow layer that a variable of a body takes: whole, or row by row."""

    position: int
    by_row: bool = False


class StandIn(int):
    """What a shape rule gets for an extent that is not known yet. Few rules need to tell."""


class Rule:
    """A function that asks, by the names of its parameters, for attributes and facts of inputs."""

    def __init__(self, function: Callable[..., Any]) -> None:
        parameters = inspect.signature(function).parameters.values()
        self._function = function
        self.wanted = [parameter.name for parameter in parameters]
        self._needed = {p.name for p in parameters if p.default is REQUIRED}

    def __call__(self, known: Mapping[str, Any]) -> Any:
        """The function's answer, or None while a parameter without a default is unknown."""
        if not self._needed <= known.keys():
            return None
        return self._function(**{name: known[name] for name in self.wanted if name in known})


@dataclass(frozen=True, eq=False)
class Operator:
    """An operator's declaration, as read from its function. See `operator` for the fields."""

    name: str
    aliases: tuple[str, ...]
    body: Callable[..., Any]
    inputs: tuple[str, ...]
    optional: frozenset[str]
    variadic: str | None
    count: str | None
    states: frozenset[str]
    any_type: frozenset[str]
    attributes: Mapping[str, Attribute]
    ignored: frozenset[str]
    supplied: frozenset[str]
    inputs_rule: Rule | None
    outputs_rule: Rule | None
    shape_rules: tuple[Rule, ...]
    same_shape: bool
    dtype_rule: Rule | None
    feeds_rule: Rule | None = None

    @property
    def doc(self) -> str:
        return inspect.getdoc(self.body) or ""

    def specialized(self, attrs: Mapping[str, object]) -> "Operator":
        """What a call with these attributes runs. Only for `Custom` is it another operator."""
        return self

    def accepts(self, key: str) -> bool:
        """Whether a call may have this attribute."""
        return key in self.attributes or key in self.ignored or key == self.count

    def to_text(self, value: object) -> str:
        """A value that a caller gives for an attribute, as the graph keeps it."""
        return to_text(value)

    def parse(self, attrs: Mapping[str, str]) -> dict[str, Any]:
        """The value of every attribute. Keys that are not attributes are passed over."""
        values = {}
        for name, attribute in self.attributes.items():
            if name in attrs:
                values[name] = attribute.parse(attrs[name])
            elif attribute.default is REQUIRED:
                raise MXNetError(f"the attribute {name} is required")
            else:
                values[name] = attribute.default
        return values

    def input_names(self, values: Mapping[str, Any]) -> tuple[str, ...]:
        """The named inputs that these attribute values call for."""
        if self.inputs_rule is not None:
            return tuple(self.inputs_rule(values))
        return tuple(name for name in self.inputs if name not in self.optional)

    def output_names(self, values: Mapping[str, Any]) -> tuple[str, ...]:
        names = self.outputs_rule(values) if self.outputs_rule is not None else 1
        if not isinstance(names, int):
            return tuple(names)
        if not 1 <= names <= MAX_OUTPUTS:
            raise MXNetError(f"a layer has from 1 to {MAX_OUTPUTS} outputs, not {names}")
        return (
            ("output",) if self.outputs_rule is None else tuple(f"output{i}" for i in range(names))
        )


def operator(
    name: str,
    *aliases: str,
    inputs: Callable[..., Sequence[str]] | None = None,
    outputs: Callable[..., Sequence[str] | int] | None = None,
    shapes: Callable[..., Any] | Sequence[Callable[..., Any]] = (),
    same_shape: bool = False,
    dtypes: Callable[..., Any] | None = None,
    feeds: Callable[..., Sequence[Sequence[Feed]]] | None = None,
    count: str | None = None,
    ignored: Sequence[str] = (),
) -> Callable[[Function], Function]:
    """Register the decorated function as an operator, and return it unchanged.

    Each rule is a function whose parameters are named after attributes or inputs.

    - `inputs` lists the inputs that the attributes call for; by default those with no default.
      A symbol makes variables for missing ones. Other inputs that default to None may follow.
    - `outputs` gives the outputs' names, or their number; by default there is one, "output".
    - `shapes` gets inputs' shapes, and returns the shapes that it expects by input name, with None
      for an extent that may be anything. "output" names the first output, on either side. For
      `*inputs`, it gets and returns a sequence, with None for an unknown shape.
    - `same_shape` says that all inputs and the first output have one shape.
    - `dtypes` is like `shapes`, for element types, with the outputs under their names. Whatever it
      leaves out shares one type, except `AnyType` inputs, and the outputs of an operator whose
      `dtype` attribute is set.
    - `feeds` gives a `Feed` for each variable of each body, so that inference can look inside. The
      layer's outputs have the element types of its last body's.
    - `count` is the attribute in which MXNet keeps the number of `*inputs`.
    - `ignored` attributes are accepted, and mean nothing here.
    """

    def register(body: Function) -> Function:
        parameters = list(inspect.signature(body, eval_str=True).parameters.values())
        named = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        variadic = [p for p in parameters if p.kind is p.VAR_POSITIONAL]
        keywords = [p for p in parameters if p.kind is p.KEYWORD_ONLY]
        registry.add(
            Operator(
                name=name,
                aliases=aliases,
                body=body,
                inputs=tuple(p.name for p in named),
                optional=frozenset(p.name for p in named if p.default is None),
                variadic=variadic[0].name if variadic else None,
                count=count,
                states=_marked(named, State),
                any_type=_marked(named + variadic, AnyType),
                attributes={
                    p.name: Attribute(p.name, p.annotation, p.default, parser_for(p.annotation))
                    for p in keywords
                    if p.name not in SUPPLIED
                },
                ignored=frozenset(ignored),
                supplied=SUPPLIED & {p.name for p in keywords},
                inputs_rule=None if inputs is None else Rule(inputs),
                outputs_rule=None if outputs is None else Rule(outputs),
                shape_rules=tuple(map(Rule, [shapes] if callable(shapes) else shapes)),
                same_shape=same_shape,
                dtype_rule=None if dtypes is None else Rule(dtypes),
                feeds_rule=None if feeds is None else Rule(feeds),
            )
        )
        return body

    return register


def _marked(parameters: Sequence[inspect.Parameter], mark: object) -> frozenset[str]:
    return frozenset(
        p.name for p in parameters if mark in (p.annotation, *typing.get_args(p.annotation))
    )
