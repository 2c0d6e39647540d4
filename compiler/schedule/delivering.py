"""Has a value made where it is wanted, where fusion has had to leave a copy.

That is so for the results of calls and of reductions, and for one that several loops write.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from symbind.compiler.passes.softmax import ROW_SOFTMAX
from symbind.compiler.schedule.buffers import Buffer, View
from symbind.compiler.schedule.steps import Call, Loop, Repeat, Step, Store, on_buffers
from symbind.graph.extents import same
from symbind.ops import primitives as P


def deliver(stages: Mapping[str, Sequence[Step]]) -> dict[str, list[Step]]:
    """Without such copies into bound arrays, and into the rows that a loop's body gives.

    A gather also writes straight to its part of a temporary.
    """
    uses = _uses([step for steps in stages.values() for step in steps])
    return {s: _delivered(_gathered_in_place(steps, uses), uses) for s, steps in stages.items()}


def _uses(steps: Sequence[Step]) -> Counter[Buffer]:
    return Counter(buffer for step in steps for buffer in {*step.reads, *step.writes})


def _gathered_in_place(steps: Sequence[Step], uses: Mapping[Buffer, int]) -> list[Step]:
    """Each such gather takes the turn of its copy, if its operands are then still the same."""
    placed: list[Step | None] = list(steps)
    gathers: dict[Buffer, tuple[int, Call]] = {}
    written_at: dict[Buffer, int] = {}
    for at, step in enumerate(steps):
        match step:
            case Call(outputs=[result]) if step.node.primitive is P.GATHER:
                gathers[result.buffer] = at, step
            case Loop(formula=[View() as source], stores=[Store(view=target, combine=None)]) if (
                source.buffer in gathers and uses[source.buffer] == 2 and target.buffer.is_temporary
            ):
                since, call = gathers[source.buffer]
                is_fresh = all(written_at.get(buffer, 0) <= since for buffer in call.reads)
                is_apart = target.buffer not in call.reads
                if (
                    is_fresh
                    and is_apart
                    and (place := _in_shape_of(call.outputs[0], source, target))
                ):
                    placed[since], placed[at] = None, replace(call, outputs=(place,))
        written_at |= dict.fromkeys(step.writes, at)
    return [step for step in placed if step]


def _in_shape_of(whole: View, source: View, target: View) -> View | None:
    """Where `whole` ends up, if the `source` that is copied to `target` is just it, reshaped."""
    is_all = whole.is_row_major and source.is_row_major and same(source.size, whole.size)
    return target.reshaped(whole.shape) if is_all else None


def _delivered(steps: Sequence[Step], uses: Mapping[Buffer, int]) -> list[Step]:
    """`uses` counts the steps that touch each buffer, here and elsewhere."""
    users: dict[Buffer, list[Step]] = defaultdict(list)
    for step in steps:
        for buffer in {*step.reads, *step.writes}:
            users[buffer].append(step)
    may_fail = any(map(_may_fail, steps))

    homes: dict[Buffer, Buffer] = {}
    kept: list[Step] = []
    for step in steps:
        match step:
            case Loop(formula=[View() as source], stores=[Store(view=target, combine=None)]) if (
                not step.contraction
                and source.buffer not in homes
                and (uses[source.buffer], uses[target.buffer]) == (len(users[source.buffer]), 1)
                and _may_move(source, target, users[source.buffer], may_fail)
            ):
                homes[source.buffer] = target.buffer
            case Repeat():
                inner = _uses([step, *step.steps])
                kept.append(replace(step, steps=_delivered(step.steps, inner)))
            case _:
                kept.append(step)
    for step in kept:  # A softmax can work in place, so its operand is made there too.
        if isinstance(step, Call) and step.node.primitive is ROW_SOFTMAX:
            (scores,), (result,) = step.reads, step.writes
            is_sole = uses[scores] == len(users[scores]) == 2 and scores.is_temporary
            if is_sole and result in homes and _fills(users[scores][0], scores, result.size):
                homes[scores] = homes[result]
    return [on_buffers(step, homes) for step in kept]


def _fills(step: Step, buffer: Buffer, size: int) -> bool:
    return isinstance(step, Loop) and step.writes == [buffer] and same(buffer.size, size)


def _may_move(source: View, target: View, users: Collection[Step], may_fail: bool) -> bool:
    """Whether the source's buffer holds just what is copied, and in the target's own places."""
    if not source.buffer.is_temporary or target.buffer.is_temporary or source.repeats:
        return False
    if not same((source.strides, source.offset), (target.strides, target.offset)):
        return False
    writers = [step for step in users if source.buffer in step.writes]
    if any(isinstance(step, Repeat) for step in users) or any(map(_may_fail, writers)):
        return False
    if may_fail and len(writers) > 1 and target.buffer.name:  # It could be left half written.
        return False
    written = [view for step in writers for view in _results(step) if view.buffer is source.buffer]
    return same(
        sum(math.prod(itertools.compress(x.shape, x.strides)) for x in written), source.size
    )


def _results(step: Step) -> Sequence[View]:
    assert not isinstance(step, Repeat)
    return step.outputs if isinstance(step, Call) else [store.view for store in step.stores]


def _may_fail(step: Step) -> bool:
    if isinstance(step, Repeat):
        return any(map(_may_fail, step.steps))
    return isinstance(step, Call) and (
        step.node.primitive is P.HOST or bool(step.node.attrs.get("failure"))
    )
