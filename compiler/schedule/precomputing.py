"""Computes a factor of a gradient in the first stage, if keeping it spares keeping its operands.

The slope of GELU follows from two values, which would both have to be stored and loaded again.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from symbind.compiler.schedule.buffers import Buffer, View
from symbind.compiler.schedule.formulas import Formula, loads, natural_order, pruned
from symbind.compiler.schedule.steps import Loop, Step, Store
from symbind.graph import TensorType
from symbind.graph.extents import typical


def precompute(stages: dict[str, list[Step]], first: str, later: Sequence[str]) -> None:
    """The steps must not be fused yet."""
    steps = [step for name in later for step in stages[name]]
    changed = {buffer for step in steps for buffer in step.writes}
    uses = Counter(buffer for step in steps for buffer in step.reads)
    last_use = {b: at for at, step in enumerate(stages[first]) for b in (*step.reads, *step.writes)}
    settled = last_use.keys() - changed
    settled -= {b for step in stages[first] for b in step.writes if not b.is_temporary}
    spare = {buffer for buffer in settled if buffer.is_temporary and uses[buffer] == 1}

    added: dict[int, list[Step]] = defaultdict(list)
    for name in later:
        for at, step in enumerate(stages[name]):
            if not isinstance(step, Loop) or len(spare.intersection(step.reads)) < 2:
                continue
            if term := next(_factors(step.formula, spare, settled), None):
                making, stages[name][at] = _cut(step, term)
                added[max(last_use[b] for b in making.reads if b.is_temporary)].append(making)
    stages[first] = [x for at, step in enumerate(stages[first]) for x in (step, *added[at])]


def _factors(formula: Formula, spare: set[Buffer], settled: set[Buffer]) -> Iterator[int]:
    """The terms that follow from two or more `spare` buffers, and else only from small operands."""
    for term in reversed(range(len(formula))):
        views = [x for x in loads(pruned(formula, [term])[0]) if not x.buffer.is_scalar]
        large = [x for x in views if not x.repeats]
        # Windows that overlap have more elements than their buffer.
        saved = {x.buffer for x in large if typical(x.size) <= typical(x.buffer.size)} & spare
        if len(saved) == len(large) > 1 and settled.issuperset(x.buffer for x in views):
            yield term


def _cut(loop: Loop, term: int) -> tuple[Loop, Loop]:
    """A loop that stores the term, and one that loads it and does the rest."""
    factor, _ = pruned(loop.formula, [term])
    kept = View.spaced(TensorType(loop.shape, factor[-1].dtype), natural_order(factor))
    formula = *loop.formula[:term], kept, *loop.formula[term + 1 :]
    rest, moved = pruned(formula, [store.term for store in loop.stores])
    stores = tuple(store._replace(term=moved[store.term]) for store in loop.stores)
    return (
        Loop(factor, (Store(kept, len(factor) - 1),), loop.layers),
        Loop(rest, stores, loop.layers, loop.contraction),
    )
