"""What ONNX's operators need beyond `operator`: inputs known at bind, and optional ports."""

import functools
import inspect
import itertools
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import numpy as np

from symbind.base import MXNetError
from symbind.graph.types import Array, DType
from symbind.ops import primitives as P
from symbind.ops.attributes import Ints
from symbind.ops.calls import NeedsRun
from symbind.ops.definition import AnyType, Function, operator
from symbind.ops.primitives import Tensor
from symbind.ops.roles import ROLES, Roles

PREFIX = "onnx."
MICROSOFT = "com.microsoft."  # what the names of ONNX Runtime's own operators begin with


# Inputs whose values decide shapes or axes. A body gets the value, which must be known at bind.
# Integers may be symbolic, but not those of an array.
Known = Annotated[Array, "known"]
KnownInts = Annotated[Ints, "known"]
KnownInt = Annotated[int, "known"]
KnownTensor = Annotated[Tensor, "known"]
# An input of which only the shape and the element type matter.
Measured = Annotated[Tensor, "measured"]

MAX_KNOWN_ELEMENTS = 2**24


def given_type_or_own(x: DType, dtype: DType | None) -> dict[str, DType]:
    """The `dtypes` rule of an operator whose attribute `dtype` defaults to its input's."""
    return {"output": x if dtype is None else dtype}


def known_value(x: Tensor, name: str) -> Array:
    """The value of the input `name`."""
    return _as_array(_known(x, name))


def _known(x: Tensor, name: str) -> Tensor:
    if x.size > MAX_KNOWN_ELEMENTS:
        raise MXNetError(f"its input {name} decides a shape, but has more than 2**24 elements")
    if not x.node.is_constant:
        raise NeedsRun(
            f"the value of its input {name} must be known at bind, "
            "but does not follow from constants and the shapes that were given"
        )
    return x


def _as_array(x: Tensor) -> Array:
    if x.dtype.kind == "f" or P.constant_value(x) is not None:
        return P.constant_values([x])[0]
    return np.array(list(map(int, P.known_integers(x))), x.dtype).reshape(x.shape)


def _as_int(x: Tensor) -> int:
    return P.known_integers(x.reshape())[0]


_READERS: Mapping[object, Callable[[Tensor], object]] = {
    Known: _as_array,
    KnownInts: P.known_integers,
    KnownInt: _as_int,
    KnownTensor: lambda x: x,
}


def _mark_of(parameter: inspect.Parameter) -> object:
    forms = (parameter.annotation, *typing.get_args(parameter.annotation))
    return next((mark for mark in (*_READERS, Measured) if mark in forms), None)


def onnx_operator(
    name: str,
    *,
    outputs: Sequence[str] | Callable[..., int] | None = None,
    dtypes: Callable[..., Any] | None = None,
    ignored: Sequence[str] = (),
) -> Callable[[Function], Function]:
    """Register the decorated function as ONNX's operator `name`, and return it unchanged.

    Any input that defaults to None may be left out; the attribute `optional_inputs` names those
    that a layer has. If `outputs` are names, the attribute `num_outputs` says how many a layer
    keeps. The body returns them all, or yields them, so that those not kept are never built.
    """

    def register(body: Function) -> Function:
        parameters = list(inspect.signature(body, eval_str=True).parameters.values())
        named = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        marks = {p.name: mark for p in named if (mark := _mark_of(p)) is not None}

        def read(parameter: inspect.Parameter, x: Tensor | None) -> object:
            reader = _READERS.get(marks.get(parameter.name))
            return x if reader is None or x is None else reader(_known(x, parameter.name))

        @functools.wraps(body)
        def adapted(*inputs: Tensor | None, optional_inputs: object = (), **attrs: Any) -> Any:
            kept = attrs.pop("num_outputs") if isinstance(outputs, Sequence) else None
            result = body(*map(read, named, inputs), *inputs[len(named) :], **attrs)
            return result if kept is None else list(itertools.islice(result, kept))

        def given_inputs(optional_inputs: tuple[str, ...] = ()) -> list[str]:
            return [p.name for p in named if p.default is not None or p.name in optional_inputs]

        def kept_outputs(num_outputs: int) -> Sequence[str]:
            assert isinstance(outputs, Sequence)
            if not 1 <= num_outputs <= len(outputs):
                raise MXNetError(f"it has from 1 to {len(outputs)} outputs, not {num_outputs}")
            return outputs[:num_outputs]

        declared = [p.replace(annotation=AnyType) if p.name in marks else p for p in parameters]
        if any(p.default is None for p in named):
            declared.append(_keyword("optional_inputs", tuple[str, ...], ()))
        if isinstance(outputs, Sequence):
            declared.append(_keyword("num_outputs", int, 1))
        adapted.__signature__ = inspect.Signature(declared)  # type: ignore[attr-defined]
        operator(
            PREFIX + name,
            inputs=given_inputs,
            outputs=kept_outputs if isinstance(outputs, Sequence) else outputs,
            dtypes=dtypes,
            ignored=ignored,
        )(adapted)
        measured = frozenset(key for key, mark in marks.items() if mark == Measured)
        ROLES[PREFIX + name] = Roles(frozenset(marks) - measured, measured)
        return body

    return register


def _keyword(name: str, annotation: object, default: object) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, annotation=annotation, default=default)
