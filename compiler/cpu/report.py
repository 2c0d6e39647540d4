"""The text of `debug_str()`."""

from collections.abc import Iterable, Mapping, Sequence

from symbind.compiler.cpu.tasks import Task
from symbind.compiler.program import PREPARE
from symbind.compiler.schedule.buffers import Buffer
from symbind.compiler.schedule.memory import MemoryPlan


def report(
    stages: Mapping[str, Sequence[Task]], plan: MemoryPlan, lanes: int, prepared_bytes: int
) -> str:
    """Each kernel with its layers and buffers, then the memory plan and the totals."""
    placements = plan.placements
    numbers = {buffer: number for number, buffer in enumerate(placements)}

    def names(buffers: Iterable[Buffer]) -> str:
        variable = (buffer for buffer in dict.fromkeys(buffers) if buffer.value is None)
        return ", ".join(
            f"t{numbers[b]}" if b in numbers else b.name or ("row" if b.row_of else "prepared")
            for b in variable
        )

    lines = [f"Target cpu, {lanes} lanes"]
    places = iter(range(count := len(plan.waits_for)))
    for stage, tasks in stages.items():
        lines.append(f"Kernels of {stage}:")
        for task in tasks:
            lines.append(
                f"  {'' if stage == PREPARE else next(places):4} {task.summary}  # {task.label}"
            )
            lines.append(f"         {names(task.writes)} <- {names(task.reads) or 'constants'}")
    lines.append("Memory plan:")
    for buffer, (offset, first, last) in placements.items():
        place = f"{plan.sizes[buffer]} bytes at {offset}"
        lines.append(f"  t{numbers[buffer]}: {place}, kernels {first} to {last}")

    import networkx as nx  # It is slow to load.

    order: nx.DiGraph[int] = nx.DiGraph()
    order.add_nodes_from(range(count))
    order.add_edges_from((a, b) for b, waits in enumerate(plan.waits_for) for a in waits)
    lines += [
        f"Kernels: {count}, of which {len(nx.dag_longest_path(order))} form the longest chain",
        f"Arena: {plan.nbytes} bytes ({plan.unshared_bytes} without sharing)",
        f"Prepared weights: {prepared_bytes} bytes",
    ]
    return "\n".join(lines)
