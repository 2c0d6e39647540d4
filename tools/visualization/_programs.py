"""Tables and text about what an executor was compiled to."""

from collections import Counter
from collections.abc import Iterable, Iterator

from symbind.base import MXNetError
from symbind.base.errors import BadIndex, BadType, BadValue
from symbind.compiler import Computation
from symbind.compiler.cpu.program import CpuProgram
from symbind.compiler.cpu.tasks import Task
from symbind.compiler.program import PREPARE
from symbind.runtime.executor import GraphExecutor
from symbind.visualization import _markup as markup
from symbind.visualization._markup import Picture, counted, in_bytes

_MOST_ROWS = 3000


def summary(executor: GraphExecutor, is_train: bool | None = None) -> Picture:
    """An executor's kernels, the layers that were fused into each, and its memory.

    Here and elsewhere, `is_train` is by default whether the executor has gradients.
    """
    program = _checked(executor).program(is_train)
    title = f"Executor on {executor.target.name}"
    if not isinstance(program, CpuProgram):
        return markup.picture(title, markup.code(text := program.describe()), text)

    header = "Kernel", "Stage", "Layers", "Work"
    rows = [
        (number, stage, _listed(task.layers), markup.shortened(task.summary, 200))
        for number, (stage, task) in enumerate(_numbered_tasks(program))
    ]
    layers = {layer for task in program.tasks for layer in task.layers if layer}
    title += f": {counted(len(layers), 'layer')} in {counted(len(program.tasks), 'kernel')}"
    notes = [memory_use(program)]
    if program.prepared_bytes:
        notes.append(
            f"Prepared weights: {in_bytes(program.prepared_bytes)}. "
            "The stage that prepares them runs only when a weight has changed."
        )
    if len(rows) > _MOST_ROWS:
        notes.append(f"Only the first {_MOST_ROWS:,} kernels are listed.")
    body = markup.table(header, rows[:_MOST_ROWS])
    return markup.picture(title, body, markup.plain_table(header, rows), notes)


def passes(executor: GraphExecutor, is_train: bool | None = None) -> Picture:
    """The target's passes, each with the primitives that it added and removed."""
    computation = _checked(executor).computation(is_train)
    before = _census(computation)
    rows = [("(before any)", before.total(), "")]
    for name, result in executor.target.run_passes(computation):
        now = _census(result)
        changes = sorted((now[key] - before[key], key) for key in now | before)
        rows.append((name, now.total(), ", ".join(f"{n:+} {key}" for n, key in changes if n)))
        before = now
    header = "After the pass", "Primitives", "Change"
    title = f"Passes of {executor.target.name}"
    return markup.picture(title, markup.table(header, rows), markup.plain_table(header, rows))


def kernel_source(executor: GraphExecutor, kernel: int, is_train: bool | None = None) -> Picture:
    """The source that numba compiled for the kernel of this number in `summary`."""
    tasks = [task for _, task in _numbered_tasks(planned_program(executor, is_train))]
    if kernel not in range(len(tasks)):
        raise BadIndex(f"There are {counted(len(tasks), 'kernel')}, so no kernel {kernel!r}")
    task = tasks[kernel]
    sources = dict.fromkeys(each.source.strip() for each in task.kernels())
    text = "\n\n\n".join(sources) or "# This is a call to Python, so nothing was generated."
    return markup.picture(f"Kernel {kernel}: {task.label}", markup.code(text), text, [task.summary])


def computation_after(
    executor: GraphExecutor, name: str | None, is_train: bool | None
) -> Computation:
    computation = _checked(executor).computation(is_train)
    if name is None:
        return computation
    for each, result in executor.target.run_passes(computation):
        if each == name:
            return result
    known = ", ".join(run.__name__ for run in executor.target.passes)
    raise BadValue(f"The target {executor.target.name} has no pass {name!r}; choose from {known}")


def planned_program(executor: GraphExecutor, is_train: bool | None) -> CpuProgram:
    if not isinstance(program := _checked(executor).program(is_train), CpuProgram):
        name = executor.target.name
        raise MXNetError(f"The target {name} has no kernels or memory plan to draw; bind with cpu")
    return program


def memory_use(program: CpuProgram) -> str:
    planned, unshared = in_bytes(program.arena_bytes), in_bytes(program.plan.unshared_bytes)
    return f"Temporaries: {planned} planned, against {unshared} unshared."


def _numbered_tasks(program: CpuProgram) -> Iterator[tuple[str, Task]]:
    """In the order of `debug_str` and of the memory plan, which count no preparation."""
    for stage in sorted(program.stages, key=PREPARE.__eq__):
        yield from ((stage, task) for task in program.stages[stage])


def _listed(layers: Iterable[str]) -> str:
    return ", ".join(markup.shortened(layer, 60) for layer in layers if layer)


def _census(computation: Computation) -> Counter[str]:
    return Counter(node.primitive.name for node in computation.nodes())


def _checked(executor: GraphExecutor) -> GraphExecutor:
    if not isinstance(executor, GraphExecutor):
        raise BadType(f"Expected an executor, as `bind` makes, not {type(executor).__name__}")
    return executor
