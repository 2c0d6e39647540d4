"""Sequences and optionals. The same functions serve tensors in a program, and arrays between two.

A sequence is a Python sequence, and an optional is its content or None.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from symbind.base import MXNetError
from symbind.graph import DType, TensorType
from symbind.graph.types import BOOL, FLOAT32, INT64
from symbind.ops import primitives as P
from symbind.ops.definition import AnyType, Function
from symbind.ops.onnx.definition import PREFIX, Known, KnownInt, Measured, onnx_operator
from symbind.ops.onnx.indexing import gather
from symbind.ops.primitives import Tensor
from symbind.ops.roles import ROLES

Container = Any  # Between programs it is itself, and in one it is `_Held`.


class _Held(Tensor):
    """Carries a sequence, or an empty optional, through tracing. It has no value of its own."""

    __slots__ = ("content",)

    def __init__(self, content: Sequence[Tensor] | None, dtype: DType) -> None:
        shape = len(content or ()), sum(x.size for x in content or ())
        nothing = P.placeholder("a sequence or an optional", TensorType(shape, dtype))
        super().__init__(nothing.node, 0, nothing.type)
        self.content = content


class _Growing(Sequence[Any]):
    """The first elements of a list that only ever grows, so that a loop appends in linear time."""

    def __init__(self, elements: list[Any]) -> None:
        self._elements, self._length = elements, len(elements)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return self._elements[: self._length][key]
        return self._elements[range(self._length)[key]]

    def appended(self, element: Any) -> "_Growing":
        elements = self._elements if len(self._elements) == self._length else self[:]
        elements.append(element)
        return _Growing(elements)


def _on_containers(
    name: str, takes: bool = True, makes: bool = True, **options: Any
) -> Callable[[Function], Function]:
    """Register a function of containers, both as an operator and as a step between pieces."""

    def register(body: Function) -> Function:
        @functools.wraps(body)
        def traced(*inputs: Any, **attrs: Any) -> Tensor:
            contents = [x.content if isinstance(x, _Held) else x for x in inputs]
            result = body(*contents, **attrs)
            if isinstance(result, Tensor | np.ndarray):
                return result if isinstance(result, Tensor) else P.constant(result)
            dtypes = (x.dtype for x in (*(result or ()), *inputs) if isinstance(x, Tensor))
            return _Held(result, next(dtypes, attrs.get("dtype", FLOAT32)))

        onnx_operator(name, **options)(traced)
        ROLES[PREFIX + name] = replace(
            ROLES[PREFIX + name],
            on_host=lambda *values, **attrs: [body(*values, **attrs)],
            takes_container=takes,
            makes_container=makes,
        )
        return body

    return register


def _elements(sequence: Container) -> Sequence[Any]:
    if not isinstance(sequence, Sequence):
        raise MXNetError("its first input must be a sequence")
    return sequence


def _index(position: Any, length: int, room: int = 0) -> int:
    at = int(position.item() if isinstance(position, np.ndarray) else position)
    if not -length <= at < length + room:
        raise MXNetError(f"a sequence of {length} elements has no position {at}")
    return at + length if at < 0 else at


@_on_containers("SequenceEmpty", takes=False)
def empty(*, dtype: DType = FLOAT32) -> Container:
    return []


@_on_containers("SequenceConstruct", takes=False)
def construct(*elements: Tensor) -> Container:
    return elements


@_on_containers("SequenceInsert")
def insert(sequence: Container, element: Tensor, position: KnownInt | None = None) -> Container:
    elements = _elements(sequence)
    at = len(elements) if position is None else _index(position, len(elements), room=1)
    if at == len(elements) and isinstance(elements, _Growing):
        return elements.appended(element)
    return _Growing([*elements[:at], element, *elements[at:]])


@_on_containers("SequenceErase")
def erase(sequence: Container, position: KnownInt | None = None) -> Container:
    elements = _elements(sequence)
    at = _index(-1 if position is None else position, len(elements))
    return [*elements[:at], *elements[at + 1 :]]


@_on_containers("SequenceAt", makes=False)
def element_at(sequence: Container, position: AnyType) -> Any:
    elements, at = _elements(sequence), position
    if not isinstance(position, Tensor):
        return elements[_index(at, len(elements))]
    if not position.node.is_constant:  # under `bind`, which cannot cut
        return gather(P.stack(elements), position.reshape())
    return elements[_index(P.known_integers(position.reshape())[0], len(elements))]


ROLES[PREFIX + "SequenceAt"] = replace(ROLES[PREFIX + "SequenceAt"], known=frozenset({"position"}))


@_on_containers("SequenceLength", makes=False, dtypes=lambda: {"output": INT64})
def length_of(sequence: Measured) -> Any:
    return np.array(len(_elements(sequence)), INT64)


@_on_containers("SplitToSequence", takes=False)
def split(
    x: Tensor, extents: Known | None = None, *, axis: int = 0, keepdims: bool = True
) -> Container:
    total = x.shape[axis := P.axis_index(axis, x.ndim)]
    before = (slice(None),) * axis
    if extents is None and not keepdims:
        return [x[(*before, at, ...)] for at in range(total)]
    if extents is None or extents.ndim == 0:
        if (each := 1 if extents is None else int(extents)) < 1:
            raise MXNetError(f"cannot split into parts of {each} elements")
        edges = [*range(0, total, each), total]
    else:
        edges = [0, *itertools.accumulate(extents.ravel().tolist())]
        if edges[-1] != total or (extents < 0).any():
            raise MXNetError(f"cannot split {total} elements into {extents.tolist()}")
    return [x[(*before, slice(start, stop))] for start, stop in itertools.pairwise(edges)]


@_on_containers("ConcatFromSequence", makes=False)
def concatenate(sequence: Container, *, axis: int, new_axis: bool = False) -> Any:
    if not (elements := _elements(sequence)[:]):
        raise MXNetError("an empty sequence has nothing to join")
    library: Any = P if isinstance(elements[0], Tensor) else np
    return (library.stack if new_axis else library.concatenate)(elements, axis)


@_on_containers("Optional")
def optional(content: Container | None = None) -> Container:
    return content


@_on_containers("OptionalHasElement", makes=False, dtypes=lambda: {"output": BOOL})
def has_element(optional: Measured | None = None) -> Any:
    return np.array(optional is not None)


@_on_containers("OptionalGetElement")
def get_element(optional: Container) -> Container:
    if optional is None:
        raise MXNetError("the optional is empty")
    return optional
