"""Repeats a short run without the engine, whose bookkeeping would take longer than the kernels."""

from collections.abc import Iterable, Sequence
from typing import Any

from symbind.engine import TaskGraph
from symbind.graph.types import Array

_LONGEST_NS = 5_000_000


class DirectRun:
    """Sound only while nothing else uses these arrays, the arena or the weights.

    `inputs` has the memory of each input, or None for one that the program does not have.
    """

    def __init__(
        self, inputs: Sequence[Array | None], graph: TaskGraph, outputs: Sequence[Array]
    ) -> None:
        self._inputs, self._graph, self._outputs = inputs, graph, outputs

    @staticmethod
    def suits(graph: TaskGraph) -> bool:
        return graph.cost <= _LONGEST_NS

    def __call__(self, inputs: Iterable[Any]) -> list[Array]:
        for memory, x in zip(self._inputs, inputs, strict=False):
            if memory is not None:
                memory[...] = x
        self._run()
        return [y.copy() for y in self._outputs]

    def _run(self) -> None:
        self._graph.run()
