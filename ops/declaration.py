"""What is known of an operator: its inputs, its attributes and its rules."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from symbind.base import MXNetError
from symbind.ops.attributes import REQUIRED, Attribute, to_text

MAX_OUTPUTS = 100_000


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
    """An operator's declaration. `definition.operator` describes the fields."""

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

    specializes: ClassVar[bool] = False  # whether `specialized` may give another operator

    @cached_property
    def positional(self) -> tuple[str, ...]:
        """What its function takes by position, before any variadic inputs."""
        return self.inputs if self.variadic else (*self.inputs, *self.attributes)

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
