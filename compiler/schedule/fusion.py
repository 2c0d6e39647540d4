"""Merges loops that run over the same elements, so that values pass between them in registers.

This one mechanism fuses elementwise chains, the epilogues of products, reductions with what they
read, and several reductions of one array; and it removes copies into their destinations.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from symbind.compiler.schedule.buffers import Buffer
from symbind.compiler.schedule.formulas import FormulaBuilder, Term, pruned
from symbind.compiler.schedule.steps import Loop, Repeat, Step, Store, dependencies
from symbind.graph.extents import same

# Compiling takes time in proportion to the terms, and each operand takes registers.
MOST_TERMS = 80
MOST_OPERANDS = 30
_MOST_CANDIDATES = 8


def fuse(
    stages: Mapping[str, Sequence[Step]], kept: Iterable[Buffer] = ()
) -> dict[str, list[Step]]:
    """The same stages in fewer steps, with no store that nothing reads, unless it is `kept`."""
    fused = {stage: _fuse_stage(list(map(_fused_within, steps))) for stage, steps in stages.items()}
    read = set(kept)
    for stage in reversed(fused):
        live_steps = []
        for step in reversed(fused[stage]):
            if live := _without_dead_stores(step, read):
                read.update(live.reads)
                live_steps.append(live)
        fused[stage] = live_steps[::-1]
    return fused


def _fused_within(step: Step) -> Step:
    if not isinstance(step, Repeat):
        return step
    (steps,) = fuse({"": step.steps}, step.writes).values()
    return replace(step, steps=steps)


@dataclass(eq=False)
class _Group:
    """A step, at its place in the order, with those that it must follow and precede."""

    step: Step
    position: int
    before: set[_Group] = field(default_factory=set)
    after: set[_Group] = field(default_factory=set)
    absorbed_by: _Group | None = None

    def absorb(self, other: _Group, merged: Loop) -> None:
        self.step, other.absorbed_by = merged, self
        for group in other.before:
            group.after.remove(other)
            group.after.add(self)
        for group in other.after:
            group.before.remove(other)
            group.before.add(self)
        self.before |= other.before
        self.after |= other.after
        self.before -= {self, other}
        self.after -= {self, other}

    def current(self) -> _Group:
        group = self
        while group.absorbed_by is not None:
            group = group.absorbed_by
        return group


def _fuse_stage(steps: Sequence[Step]) -> list[Step]:
    groups = [_Group(step, position) for position, step in enumerate(steps)]
    for group, earlier in zip(groups, dependencies(steps), strict=True):
        for position in earlier:
            group.before.add(groups[position])
            groups[position].after.add(group)

    reducers: dict[Buffer, _Group] = {}  # the latest reduction of each buffer
    for group, step in zip(groups, steps, strict=True):
        if not isinstance(step, Loop) or step.contraction:
            continue
        reduced = [
            view.buffer for view in step.loads if step.stores[0].combine and not view.repeats
        ]
        siblings = {reducers[buffer].current() for buffer in reduced if buffer in reducers}
        while survivor := _merge_with_earlier(group, siblings):
            group, siblings = survivor, set()
        reducers.update(dict.fromkeys(reduced, group))
    return [group.step for group in groups if group.absorbed_by is None]


def _merge_with_earlier(group: _Group, siblings: set[_Group]) -> _Group | None:
    """Move the group up to an earlier one, or that one down to it, if nothing lies between."""
    candidates = sorted(group.before | siblings, key=lambda other: -other.position)
    for other in candidates[:_MOST_CANDIDATES]:
        can_rise = all(earlier.position <= other.position for earlier in group.before)
        if not (can_rise or all(later.position >= group.position for later in other.after)):
            continue
        first, second = other.step, group.step
        if isinstance(first, Loop) and isinstance(second, Loop) and (loop := merge(first, second)):
            survivor, absorbed = (other, group) if can_rise else (group, other)
            survivor.absorb(absorbed, loop)
            return survivor
    return None


def merge(first: Loop, second: Loop) -> Loop | None:
    """One loop that does what these two do in turn, if there is one."""
    if first.contraction and second.contraction:
        return None
    for a, b in _alignments(first, second):
        if _may_interleave(a, b) and _fits_a_kernel(merged := _joined(a, b)):
            return merged
    return None


def _alignments(first: Loop, second: Loop) -> Iterator[tuple[Loop, Loop]]:
    """Both loops on one shape, such that they walk some buffer in step."""
    offered = [store.view for store in first.stores] + first.loads
    for wanted in second.loads:
        for view in offered:
            if view.buffer is not wanted.buffer or view.repeats or wanted.repeats:
                continue
            if same(view, wanted):
                yield first, second
                return
            if same((view.offset, view.size), (wanted.offset, wanted.size)):
                a, b = first.transposed(view.order()), second.transposed(wanted.order())
                if reshaped := b.reshaped(a.shape):
                    yield a, reshaped
                elif reshaped := a.reshaped(b.shape):
                    yield reshaped, b
                return


def _may_interleave(first: Loop, second: Loop) -> bool:
    """A buffer that either one writes must be met at the same element by both, or by one alone."""
    for writer, other in ((first, second), (second, first)):
        for store in writer.stores:
            buffer = store.view.buffer
            product = other.contraction
            if product and buffer in (product.left.buffer, product.right.buffer):
                return False
            for view in other.views:
                if view.buffer is buffer and (
                    store.combine or not (same(view, store.view) or view.is_beside(store.view))
                ):
                    return False
    return True


def _joined(first: Loop, second: Loop) -> Loop:
    builder = FormulaBuilder()
    moved = builder.include(first.formula)
    stores = {view: Store(view, moved[term], combine) for view, term, combine in first.stores}
    known: dict[Term, int] = {view: store.term for view, store in stores.items()}
    moved = builder.include(second.formula, known)
    stores |= {view: Store(view, moved[term], combine) for view, term, combine in second.stores}
    layers = tuple(dict.fromkeys(first.layers + second.layers))
    product = first.contraction or second.contraction
    return Loop(builder.build(), tuple(stores.values()), layers, product)


def _fits_a_kernel(loop: Loop) -> bool:
    if len(loop.formula) > MOST_TERMS or len(loop.views) > MOST_OPERANDS:
        return False
    kept_axes = {tuple(map(bool, store.view.strides)) for store in loop.stores if store.combine}
    if loop.contraction is None or (sums := loop.sums) is None:
        return len(kept_axes) <= 1
    # An epilogue gets blocks of a matrix, so the matrix's columns must be one of its axes.
    columns = loop.contraction.right.shape[-1]
    return not kept_axes and (same(columns, 1) or (columns, 1) in set(sums.axes))


def _without_dead_stores(step: Step, read: set[Buffer]) -> Step | None:
    if not isinstance(step, Loop):
        return step
    stores = [s for s in step.stores if not s.view.buffer.is_temporary or s.view.buffer in read]
    if not stores or len(stores) == len(step.stores):
        return step if stores else None
    formula, moved = pruned(step.formula, [store.term for store in stores])
    loop = Loop(formula, tuple(s._replace(term=moved[s.term]) for s in stores), step.layers)
    product = step.contraction
    return replace(loop, contraction=product) if product and product.sums in loop.reads else loop
