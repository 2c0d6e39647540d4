"""The tasks that make the engine walk the body of a loop again and again."""

from collections.abc import Sequence

from symbind.compiler.cpu.kernels.records import Stepping
from symbind.compiler.cpu.tasks import Kernel, Moves, Task
from symbind.compiler.schedule.steps import Repeat
from symbind.graph.extents import minimum

_TURN = Kernel.imported("stepping", "turn")
_MOST_COSTED_STEPS = 2**16


def repeat_tasks(repeat: Repeat, body: Sequence[Task]) -> list[Task]:
    """An entry, which jumps to the end; the body; and the end, which jumps back for each step.

    To the memory plan both ends use all that outlives a step, so none of it dies in between.
    """
    course = repeat.course
    own = {buffer for task in body for buffer in task.writes}
    outer = (buffer for task in body for buffer in task.reads if buffer not in own)
    reads = list(dict.fromkeys([*repeat.reads, *outer]))
    views = repeat.wanted, repeat.running, repeat.taken, repeat.number
    entry = Task(
        ("repeat ", (course.steps,), " times at most"),
        repeat.layers,
        _TURN,
        Stepping(True, course.steps, course.reverse, *views, None),
        reads,
        repeat.writes,
        jump=len(body) + 1,
    )
    end = entry._replace(
        wording=("next step",),
        arguments=Stepping(False, course.steps, course.reverse, *views, Moves(repeat.rows)),
        cost=minimum(course.steps, _MOST_COSTED_STEPS) * sum(task.cost for task in body),
        jump=-len(body),
    )
    return [entry, *body, end]
