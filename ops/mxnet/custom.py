"""`Custom`: the operators that users write in Python, which all go by this one name in a graph."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from symbind.base import MXNetError, did_you_mean
from symbind.graph.names import is_annotation, stored_key
from symbind.ops import registry
from symbind.ops.attributes import REQUIRED, Attribute
from symbind.ops.declaration import Operator, Rule

Maker = Callable[[Mapping[str, str]], Operator]

# For each `op_type`, what makes its operator from the other attributes. `mx.operator` fills it.
makers: dict[str, Maker] = {}


class _Custom(Operator):
    specializes = True

    def specialized(self, attrs: Mapping[str, object]) -> Operator:
        texts = {k: self.to_text(v) for k, v in attrs.items() if not is_annotation(stored_key(k))}
        if (op_type := texts.pop("op_type", None)) is None:
            raise MXNetError("Custom needs the attribute op_type")
        if op_type not in makers:
            advice = did_you_mean(op_type, makers) or " Import the code that registers it."
            raise MXNetError(f"No custom operator is registered as {op_type!r}.{advice}")
        return _made(makers[op_type], tuple(sorted(texts.items())))

    def accepts(self, key: str) -> bool:
        return True

    def to_text(self, value: object) -> str:
        """Users' code parses it, and expects Python's own text, as under NumPy 1."""
        with np.printoptions(legacy="1.25"):
            return str(value)


@functools.lru_cache(1024)
def _made(maker: Maker, attrs: tuple[tuple[str, str], ...]) -> Operator:
    return maker(dict(attrs))


class _InputsRule(Rule):
    """Gives its function a list, with the fact or None for each input."""

    def __init__(self, function: Callable[[list[Any]], Any], names: Sequence[str]) -> None:
        super().__init__(function)
        self.wanted = list(names)

    def __call__(self, known: Mapping[str, Any]) -> Any:
        return self._function([known.get(name) for name in self.wanted])


def custom_operator(
    body: Callable[..., Any],
    arguments: Sequence[str] = (),
    states: Sequence[str] = (),
    outputs: Sequence[str] = ("output",),
    shapes: Callable[[list[Any]], Any] = lambda facts: None,
    dtypes: Callable[[list[Any]], Any] = lambda facts: None,
) -> Operator:
    """One `op_type`, whose `body(*arguments, *states, op_type, is_train)` is as for `operator`."""
    inputs = (*arguments, *states)
    return _Custom(
        name="Custom",
        aliases=(),
        body=body,
        inputs=inputs,
        optional=frozenset(),
        variadic=None,
        count=None,
        states=frozenset(states),
        any_type=frozenset(inputs),
        attributes={"op_type": Attribute("op_type", str, REQUIRED, str)},
        ignored=frozenset(),
        supplied=frozenset({"is_train"}),
        inputs_rule=None,
        outputs_rule=Rule(lambda: outputs),
        shape_rules=(_InputsRule(shapes, inputs),),
        same_shape=False,
        dtype_rule=_InputsRule(dtypes, inputs),
    )


def _unspecialized(*inputs: object, op_type: str, is_train: bool) -> NoReturn:
    """Runs the Python operator that `mx.operator.register` named `op_type`, on its own inputs."""
    raise AssertionError("every call is specialized first")


registry.add(custom_operator(_unspecialized))
