"""A target is a list of passes, and a way to lower what they leave."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from symbind.base.collection import collection_paused
from symbind.compiler.computation import Computation
from symbind.compiler.program import Program
from symbind.compiler.validation import validate, validate_pass

Pass = Callable[[Computation], Computation]


@dataclass(frozen=True, eq=False)
class Target:
    """Immutable, so it stays usable from any thread, even once it has been unregistered.

    If it `takes_extents`, a computation's shapes may be symbolic. Otherwise each shape is compiled.
    """

    name: str
    passes: Sequence[Pass]
    lower: Callable[[Computation], Program]
    takes_extents: bool = False

    def run_passes(self, computation: Computation) -> Iterator[tuple[str, Computation]]:
        """The name of each pass, with the computation as it leaves that pass."""
        for run in self.passes:
            computation = _apply(run, computation)
            yield run.__name__, computation

    @collection_paused()
    def compile(self, computation: Computation) -> Program:
        return self.lower(through_passes(self.passes, computation))


def through_passes(passes: Sequence[Pass], computation: Computation) -> Computation:
    if _is_checking():
        validate(computation, "tracing")
    for run in passes:
        computation = _apply(run, computation)
    return computation


def _is_checking() -> bool:
    return os.environ.get("SYMBIND_CHECK_PASSES") == "1"


def _apply(run: Pass, computation: Computation) -> Computation:
    result = run(computation)
    if _is_checking():
        validate_pass(getattr(run, "__name__", repr(run)), computation, result)
    return result
