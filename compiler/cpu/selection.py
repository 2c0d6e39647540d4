"""Selects the kernels for each step."""

from collections import Counter
from collections.abc import Mapping, Sequence

from symbind.compiler.computation import Computation
from symbind.compiler.cpu.calls import call_task
from symbind.compiler.cpu.loops import loop_tasks
from symbind.compiler.cpu.machine import Machine
from symbind.compiler.cpu.panels import Panels
from symbind.compiler.cpu.products import packs_ahead, product_tasks
from symbind.compiler.cpu.tasks import Task
from symbind.compiler.cpu.winograd import correlation_task
from symbind.compiler.passes.winograd import TILED_CORRELATION
from symbind.compiler.program import PREPARE
from symbind.compiler.schedule.steps import Call, Loop, Step
from symbind.graph.extents import is_symbolic
from symbind.graph.types import FLOAT16


def select_tasks(
    stages: Mapping[str, Sequence[Step]], computation: Computation, machine: Machine
) -> dict[str, list[Task]]:
    """The tasks of each stage that has work or stores. Steady weights are packed in PREPARE."""
    steady = computation.steady_arrays()
    prepared = {buffer for step in stages[PREPARE] for buffer in step.writes}
    products = [s.contraction for steps in stages.values() for s in steps if isinstance(s, Loop)]
    uses = Counter(product.right for product in products if product)
    panels = Panels(machine)
    tasks: dict[str, list[Task]] = {stage: [] for stage in stages}
    for stage, steps in stages.items():
        for step in steps:
            if isinstance(step, Call) and step.node.primitive is TILED_CORRELATION:
                tasks[stage].append(correlation_task(step, machine))
            elif isinstance(step, Call):
                tasks[stage].append(call_task(step))
            elif (product := step.contraction) is None:
                tasks[stage] += loop_tasks(step, machine)
            else:
                right = product.right
                is_steady = right.buffer.name in steady or right.buffer in prepared
                is_steady &= not is_symbolic((right.shape, right.offset))
                # Float16 weights are widened a panel at a time, or they would save no memory.
                is_kept = is_steady and right.dtype != FLOAT16
                is_wanted = 1 if is_kept or uses[right] > 1 else packs_ahead(product)
                rights, packing = panels.pack(product, step.layers, is_wanted)
                tasks[PREPARE if is_kept else stage] += packing
                tasks[stage] += product_tasks(step, rights, machine)
    return {s: found for s, found in tasks.items() if found or computation.stages.get(s)}
