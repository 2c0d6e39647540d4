"""How these operators differ from ONNX's: an optional input may come before a required one."""

import functools
import inspect
import typing
from collections.abc import Callable
from typing import Any, Literal

from symbind.base import MXNetError
from symbind.ops.definition import Function
from symbind.ops.onnx.definition import MICROSOFT, onnx_operator
from symbind.ops.primitives import Tensor

# An attribute that is accepted only where it switches its feature off.
Off = Literal["0"]


def microsoft_operator(name: str, **rules: Any) -> Callable[[Function], Function]:
    """`onnx_operator` for ONNX Runtime's domain. An input is optional if its type allows None."""

    def register(body: Function) -> Function:
        parameters = list(inspect.signature(body, eval_str=True).parameters.values())
        inputs = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        optional = [type(None) in typing.get_args(p.annotation) for p in inputs]

        @functools.wraps(body)
        def checked(*given: object, **attrs: Any) -> Any:
            for parameter, x, may_lack in zip(inputs, given, optional, strict=False):
                if x is None and not may_lack:
                    raise MXNetError(f"the input {parameter.name} is required")
            return body(*given, **attrs)

        for at in range([*optional, True].index(True), len(inputs)):
            parameters[at] = parameters[at].replace(default=None)
        checked.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        onnx_operator(MICROSOFT + name, **rules)(checked)
        return body

    return register


def plus(x: Tensor, term: Tensor | None) -> Tensor:
    """`x` plus an optional input, in the element type of `x`."""
    return x if term is None else x + term.astype(x.dtype)
