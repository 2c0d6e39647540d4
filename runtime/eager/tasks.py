"""Eager work apart from its shapes, and the programs that each serve a family of those."""

import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, Protocol

from symbind.base import MXNetError
from symbind.compiler import Computation, Program, Target
from symbind.compiler.build import FORWARD
from symbind.compiler.families import Families, Request, Shapes, symbolic_or_pinned, traced
from symbind.graph import DType, Shape, TensorType
from symbind.graph.extents import pinned
from symbind.ops import primitives as P
from symbind.ops.calls import FAULTS
from symbind.ops.primitives import Tensor

SLIDING = (P.CONVOLUTION, P.TRANSPOSED_CONVOLUTION, P.FILTER_GRADIENT)

_TASKS_KEPT, _PROGRAMS_OF_A_TASK = 512, 64
_LONGEST_FIXED_AXIS = 16

Pairs = tuple[tuple[int, int], ...]


class Definition(Hashable, Protocol):
    """What to compute, for inputs of any types: an operator's call, say, or its gradient."""

    @property
    def name(self) -> str: ...

    def trace(self, inputs: Sequence[Tensor]) -> tuple[Sequence[Tensor], Mapping[Tensor, Tensor]]:
        """The outputs, and new values for the inputs that are states. It may read `SEED`."""


class Traced(NamedTuple):
    computation: Computation
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    states: Sequence[Tensor]  # the inputs that it updates


class Task(NamedTuple):
    """`in_place` pairs the position of each output that is also an input with that input's."""

    definition: Definition
    dtypes: tuple[DType, ...]
    in_place: Pairs

    def trace(self, shapes: Sequence[Shape]) -> Traced:
        """Arrays are named by position: inputs, then outputs."""
        name, types = self.definition.name, list(map(TensorType, shapes, self.dtypes))
        inputs = [P.placeholder(str(position), type_) for position, type_ in enumerate(types)]
        try:
            with P.in_layer(name):
                outputs, updates = self.definition.trace(inputs)
        except FAULTS as error:
            details = f"\n  inputs: {', '.join(map(str, types))}" if types else ""
            cause = None if isinstance(error, MXNetError) else error
            raise MXNetError(f"{name}: {error}{details}") from cause
        stores = {x.node.attrs["name"]: new.astype(x.dtype) for x, new in updates.items()}
        # An `out` of another type is refused by the caller, who can name both types.
        places = {
            at: x for at, x in self.in_place if at < len(outputs) and outputs[at].type == types[x]
        }
        stores |= {str(places.get(i, len(inputs) + i)): y for i, y in enumerate(outputs)}
        return Traced(Computation({FORWARD: stores}), inputs, outputs, list(updates))

    def program(self, shapes: Sequence[Shape], target: Target) -> Program:
        named = {str(position): shape for position, shape in enumerate(shapes)}
        request = Request.of(named, {name: _declared(shape) for name, shape in named.items()})
        families = _families(self, target)
        if found := families.find(request):
            return found[0].made.at(found[1])

        def plan(pin: str) -> Program:
            family, computation = traced(request, self._with_fixed_channels, pin)
            program = target.compile(computation)
            families.add(request, family, program, program.extents)
            family.is_sealed = True
            return program

        return symbolic_or_pinned(plan)

    def _with_fixed_channels(self, shapes: Shapes) -> Computation:
        """The way to convolve follows from the channels, of which a model has few kinds."""
        computation = self.trace(list(shapes.values())).computation
        for node in computation.nodes():
            if node.primitive in SLIDING:
                pinned(tuple([x.shape[-1] for x in (*node.inputs, *node.outputs)]))
        return computation


def _declared(shape: Shape) -> tuple[int | None, ...]:
    """Kernels take a free axis to be long. That suits a short one only if it is the outermost."""
    return tuple(
        [n if n <= (_LONGEST_FIXED_AXIS if axis else 1) else None for axis, n in enumerate(shape)]
    )


@functools.lru_cache(_TASKS_KEPT)
def _families(task: Task, target: Target) -> Families[Program]:
    return Families(_PROGRAMS_OF_A_TASK)
