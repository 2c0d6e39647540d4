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

from symbind.ops import registry
from symbind.ops.attributes import Attribute, parser_for
from symbind.ops.declaration import Operator, Rule
from symbind.ops.primitives import Tensor

# An input that is an auxiliary state. The body changes it by returning `Updated`.
State = Annotated[Tensor, "state"]
# An input whose element type is its own affair, such as indices, labels or a condition.
AnyType = Annotated[Tensor, "any type"]

# Keyword parameters that are supplied, and are no attributes: `is_train: bool`, `random: Random`,
# `output: Shape` (the inferred shape of the first output) and `bodies: Sequence[Body]`.
SUPPLIED = frozenset({"is_train", "random", "output", "bodies"})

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
