"""Selects the kernels for each step."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from symbind.compiler.computation import Computation
from symbind.compiler.cpu.attention import attention_gradient_task, attention_task
from symbind.compiler.cpu.calls import call_task
from symbind.compiler.cpu.depthwise import depthwise_task
from symbind.compiler.cpu.expansions import expansion_task, find_expansions
from symbind.compiler.cpu.gather import gather_task
from symbind.compiler.cpu.loops import loop_tasks
from symbind.compiler.cpu.machine import Machine
from symbind.compiler.cpu.nibbles import nibble_task
from symbind.compiler.cpu.panels import Panels, Rights
from symbind.compiler.cpu.products import packs_ahead, product_tasks
from symbind.compiler.cpu.repeats import repeat_tasks
from symbind.compiler.cpu.skipping import may_have_zeros, sparse_buffers
from symbind.compiler.cpu.softmax import softmax_task
from symbind.compiler.cpu.sparse_gradients import data_gradient_tasks, filter_gradient_task
from symbind.compiler.cpu.tasks import Task
from symbind.compiler.cpu.winograd import correlation_task
from symbind.compiler.passes.attention import ATTENTION, ATTENTION_GRADIENT
from symbind.compiler.passes.nibbles import NIBBLE_PRODUCT
from symbind.compiler.passes.softmax import ROW_SOFTMAX
from symbind.compiler.passes.sparse_gradients import SPARSE_DATA_GRADIENT, SPARSE_FILTER_GRADIENT
from symbind.compiler.passes.winograd import TILED_CORRELATION
from symbind.compiler.program import PREPARE
from symbind.compiler.schedule.buffers import Buffer
from symbind.compiler.schedule.steps import Call, Contraction, Loop, Repeat, Step
from symbind.graph.extents import is_symbolic, same
from symbind.graph.types import FLOAT16
from symbind.ops import primitives as P

_OWN_KERNELS: dict[P.Primitive, Callable[[Call, Machine], Task | Iterable[Task]]] = {
    ATTENTION: attention_task,
    ATTENTION_GRADIENT: attention_gradient_task,
    P.GATHER: gather_task,
    NIBBLE_PRODUCT: nibble_task,
    ROW_SOFTMAX: softmax_task,
    SPARSE_DATA_GRADIENT: data_gradient_tasks,
    SPARSE_FILTER_GRADIENT: filter_gradient_task,
    TILED_CORRELATION: correlation_task,
}


def select_tasks(
    stages: Mapping[str, Sequence[Step]], computation: Computation, machine: Machine
) -> dict[str, list[Task]]:
    """The tasks of each stage that has work or stores. Steady weights are packed in PREPARE."""
    selection = _Selection(stages, computation.steady_arrays(), machine)
    return {s: found for s, found in selection.tasks.items() if found or computation.stages.get(s)}


class _Scope(NamedTuple):
    """A stage, or a loop's body in it. `changes` says whether a buffer is its own to pack."""

    tasks: list[Task]
    panels: Panels
    changes: Callable[[Buffer], bool]


class _Selection:
    def __init__(
        self, stages: Mapping[str, Sequence[Step]], steady: Collection[str], machine: Machine
    ) -> None:
        self._steady, self._machine = steady, machine
        self._prepared = {buffer for step in stages[PREPARE] for buffer in step.writes}
        loops = (step for steps in stages.values() for step in steps if isinstance(step, Loop))
        self._uses = Counter(loop.contraction.right for loop in loops if loop.contraction)
        self._sparse = sparse_buffers(step for steps in stages.values() for step in steps)
        self.tasks: dict[str, list[Task]] = {stage: [] for stage in stages}
        panels, self._expansions = Panels(machine), find_expansions(stages)
        taken = {id(step) for x in self._expansions.values() for step in (x.product, *x.border)}
        for stage, every in stages.items():
            steps = [step for step in every if id(step) not in taken]
            self._select(steps, [_Scope(self.tasks[stage], panels, lambda buffer: True)])

    def _select(self, steps: Sequence[Step], scopes: Sequence[_Scope]) -> None:
        tasks, machine = scopes[-1].tasks, self._machine
        for step in steps:
            if isinstance(step, Repeat):
                body = _Scope([], Panels(machine), _changed_by(step))
                self._select(step.steps, [*scopes, body])
                tasks += repeat_tasks(step, body.tasks)
            elif isinstance(step, Call) and step.node.primitive in _OWN_KERNELS:
                made = _OWN_KERNELS[step.node.primitive](step, machine)
                tasks += [made] if isinstance(made, Task) else made
            elif isinstance(step, Call):
                tasks.append(call_task(step))
            elif step.contraction is None:
                tasks += loop_tasks(step, machine)
            elif step in self._expansions:
                first = self._expansions[step].product
                assert first.contraction
                rights = self._pack(first.contraction, first.layers, scopes, is_reused=True)
                tasks.append(expansion_task(first, rights.always, step, machine))
            elif step.contraction.sliding:
                tasks.append(depthwise_task(step, step.contraction, machine))
            else:
                rights = self._pack(step.contraction, step.layers, scopes)
                has_zeros = may_have_zeros(step.contraction.left, self._sparse)
                tasks += product_tasks(step, rights, machine, has_zeros)

    def _pack(
        self,
        product: Contraction,
        layers: tuple[str, ...],
        scopes: Sequence[_Scope],
        is_reused: bool = False,
    ) -> Rights:
        """A right operand is packed as seldom as it changes."""
        right = product.right
        is_steady = right.buffer.name in self._steady or right.buffer in self._prepared
        is_steady &= not is_symbolic((right.shape, right.offset))
        # Float16 weights are widened a panel at a time, or they would save no memory.
        if is_steady and right.dtype != FLOAT16:
            tasks, panels, is_wanted = self.tasks[PREPARE], scopes[0].panels, 1
        else:
            tasks, panels, _ = scope = next(s for s in scopes[::-1] if s.changes(right.buffer))
            is_reused |= self._uses[right] > 1 or scope is not scopes[-1]
            is_wanted = 1 if is_reused else packs_ahead(product)
        rights, packing = panels.pack(product, layers, is_wanted)
        tasks += packing
        return rights


def _changed_by(repeat: Repeat) -> Callable[[Buffer], bool]:
    """A branch has nothing packed ahead of it, as it may not be taken."""
    written = {*repeat.rows, *repeat.writes, *(b for step in repeat.steps for b in step.writes)}
    return lambda buffer: buffer in written or same(repeat.course.steps, 1)
