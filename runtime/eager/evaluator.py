"""Small eager work in NumPy: what the `ref` target computes, with less Python for each step."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from symbind.base import MXNetError
from symbind.compiler import Computation
from symbind.compiler.passes import drop_gradient_marks
from symbind.graph.types import Array, DType
from symbind.ops import primitives as P
from symbind.ops.primitives import Node, Tensor

_MOST_KEPT_ELEMENTS = 4096  # of a constant that is computed once


class _Step(NamedTuple):
    """The numbers are places in the list of values."""

    function: Callable[..., Any]
    operands: list[int]
    results: list[tuple[int, DType]]
    is_multiple: bool
    spent: list[int]


class Evaluator:
    """A computation of one stage, as a function of the arrays `reads` and the arrays `writes`."""

    def __init__(self, computation: Computation, name: str) -> None:
        computation = drop_gradient_marks(computation)
        (stores,) = computation.stages.values()
        nodes = computation.nodes()
        given = [node for node in nodes if node.primitive is P.PLACEHOLDER]
        self.reads, self.writes = [node.attrs["name"] for node in given], list(stores)
        self._name = name
        places = {node.outputs[0]: at for at, node in enumerate(given)}
        known: dict[Tensor, Array] = {}
        self._steps: list[_Step] = []
        for node in nodes:
            if node.primitive is not P.PLACEHOLDER:
                places.update({y: len(places) + y.index for y in node.outputs})
                if (values := _folded(node, known)) is not None:
                    known.update(zip(node.outputs, values, strict=True))
                else:
                    self._steps.append(_step(node, places))
        self._start = list(map(known.get, places))[len(given) :]
        self._results = [places[y] for y in stores.values()]
        last_users = {place: step for step in self._steps for place in step.operands}
        for place in last_users.keys() - set(self._results):
            last_users[place].spent.append(place)

    @np.errstate(all="ignore")
    def __call__(self, reads: list[Array], writes: Sequence[Array], may_overlap: bool) -> None:
        values: list[Any] = reads + self._start
        try:
            for function, operands, results, is_multiple, spent in self._steps:
                found = function(*map(values.__getitem__, operands))
                for (place, dtype), y in zip(results, found if is_multiple else (found,)):  # noqa: B905
                    values[place] = np.asarray(y, dtype)
                for place in spent:
                    values[place] = None
        except (MXNetError, MemoryError) as error:
            raise MXNetError(f"{self._name}: {error}") from error
        finals = [values[place] for place in self._results]
        if may_overlap and len(finals) > 1:  # NumPy allows for overlap within one store only.
            finals = [y.copy() for y in finals]
        for array, y in zip(writes, finals, strict=True):
            array[...] = y


def _step(node: Node, places: dict[Tensor, int]) -> _Step:
    reference = node.primitive.reference
    return _Step(
        functools.partial(reference, **node.attrs) if node.attrs else reference,
        [places[x] for x in node.inputs],
        [(places[y], y.dtype) for y in node.outputs],
        node.primitive.multiple,
        [],
    )


def _folded(node: Node, known: dict[Tensor, Array]) -> list[Array] | None:
    is_free = node.primitive in (P.CONSTANT, P.BROADCAST)
    is_small = all(y.size <= _MOST_KEPT_ELEMENTS for y in node.outputs)
    if not (node.is_constant and (is_free or is_small) and known.keys() >= set(node.inputs)):
        return None
    try:
        return P.evaluate_in_layer(node, [known[x] for x in node.inputs])
    except MXNetError:
        return None  # It is raised when the work runs.
