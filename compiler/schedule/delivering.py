"""Lets a call write its result where it is wanted. For loops, fusion does that."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from symbind.compiler.schedule.buffers import Buffer, View
from symbind.compiler.schedule.steps import Call, Loop, Step, Store
from symbind.graph.extents import same


def deliver(stages: Mapping[str, Sequence[Step]]) -> dict[str, list[Step]]:
    """Without the copies into bound arrays that follow a call, and alone read its result."""
    readers = Counter(b for steps in stages.values() for step in steps for b in step.reads)
    return {stage: _delivered(steps, readers) for stage, steps in stages.items()}


def _delivered(steps: Sequence[Step], readers: Mapping[Buffer, int]) -> list[Step]:
    kept: list[Step] = []
    for step in steps:
        if kept and (call := _joined(kept[-1], step, readers)):
            kept[-1] = call
        else:
            kept.append(step)
    return kept


def _joined(call: Step, copy: Step, readers: Mapping[Buffer, int]) -> Call | None:
    match call, copy:
        case (
            Call(node=node, outputs=[result]),
            Loop(formula=[View() as source], stores=[Store(view=target, combine=None)]),
        ) if (
            source.buffer is result.buffer
            and result.buffer.is_temporary
            and readers[result.buffer] == 1
            and target.buffer.name is not None
            and target.buffer not in call.reads
            and same((source.strides, source.offset), (target.strides, target.offset))
            and same((source.size, target.buffer.size), (result.buffer.size, result.buffer.size))
            and not source.repeats
            and not node.attrs.get("failure")  # That would leave the array half written.
        ):
            assert isinstance(call, Call)
            return replace(call, outputs=(result._replace(buffer=target.buffer),))
    return None
