"""Calls that have no kernel for the device. The `cpu` target runs them, on the same memory."""

from collections.abc import Callable

from symbind.compiler.computation import Computation
from symbind.compiler.cpu import Machine
from symbind.compiler.cpu.program import cpu_program
from symbind.compiler.program import Segment
from symbind.compiler.schedule.buffers import Buffer
from symbind.compiler.schedule.steps import Call
from symbind.graph.types import UINT8, Array
from symbind.ops import primitives as P

_STAGE = "call"


class HostCall:
    in_place = ()

    def __init__(self, call: Call) -> None:
        node = call.node
        self.summary, self.layers = f"{call.name}, on host", call.layers
        self._views = {str(at): view for at, view in enumerate((*call.inputs, *call.outputs))}
        inputs = tuple(P.placeholder(str(at), x.type) for at, x in enumerate(node.inputs))
        outputs = enumerate(node.with_inputs(inputs).outputs, len(inputs))
        computation = Computation({_STAGE: {str(at): y for at, y in outputs}})
        self._program = cpu_program(computation, Machine.host())
        self._arena = Buffer(self._program.arena_bytes, UINT8)
        self.reads, self.writes = call.reads, [*call.writes, self._arena]

    def segments(self, locate: Callable[[Buffer], Array]) -> list[Segment]:
        arrays = {
            name: locate(view.buffer)[view.offset : view.offset + view.size].reshape(view.shape)
            for name, view in self._views.items()
        }
        arena = locate(self._arena)
        return self._program.instantiate(arrays, arena, []).get(_STAGE, [])
