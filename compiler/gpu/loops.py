"""Kernels for fused loops: elementwise ones, and those that reduce."""

import math
from collections.abc import Sequence
from dataclasses import replace

from symbind.compiler.gpu.expressions import expression, type_name
from symbind.compiler.gpu.launches import (
    Geometry,
    KernelWriter,
    Launch,
    Walk,
    counting,
    element,
    indented,
    power_of_two_within,
)
from symbind.compiler.schedule.buffers import Buffer, View
from symbind.compiler.schedule.formulas import Apply
from symbind.compiler.schedule.steps import Loop, Store
from symbind.graph.extents import ceil_div
from symbind.ops.primitives.reductions import identity_of

_WARP = 32
_MOST_SHARED_BYTES = 48 * 1024
_FEWEST_PER_THREAD = 4  # terms of a reduction
_FEWEST_PER_PART = 16  # for each thread, to repay a second kernel


class Body:
    """What a loop does at one position, which `walks` share out by axis.

    The sums of a contraction are read from the variable `product`, and the store at position `n`
    reduces into the variable `total{n}`.
    """

    def __init__(self, writer: KernelWriter, loop: Loop, *axes: Sequence[int]) -> None:
        self._loop = loop
        self.walks = [Walk(writer, "ij"[n], loop.views, own) for n, own in enumerate(axes)]
        self._operands = {
            at: writer.input(view) if at < len(loop.loads) else writer.output(view)
            for at, view in enumerate(loop.views)
            if view != loop.sums
        }

    def _element(self, at: int, shift: str = "") -> str:
        array, offset = self._operands[at]
        for walk in self.walks:
            offset = walk.offset(at, offset)
        return element(array, offset + shift)

    def target(self, store: int, shift: str = "") -> str:
        return self._element(len(self._loop.loads) + store, shift)

    def lines(self) -> list[str]:
        formula, lines = self._loop.formula, []
        loads = iter(range(len(self._loop.loads)))
        for position, term in enumerate(formula):
            if isinstance(term, Apply):
                operands = [f"v{operand}" for operand in term.operands]
                value = expression(term.name, operands, formula[term.operands[0]].dtype, term.dtype)
            else:
                value = self._element(at) if (at := next(loads)) in self._operands else "product"
            lines.append(f"v{position} = {value}")
        for n, store in enumerate(self._loop.stores):
            value = f"v{store.term}"
            lines.append(
                _joined(n, store, value) if store.combine else f"{self.target(n)} = {value}"
            )
        return lines


def loop_launches(loop: Loop, geometry: Geometry) -> list[Launch]:
    if any(store.combine for store in loop.stores):
        return _reduction(loop, geometry)
    writer = KernelWriter(geometry)
    body = Body(writer, loop, loop.stores[0].view.order())
    (walk,) = body.walks
    lines, blocks = writer.for_each_item(walk.count, [*walk.move_to("item"), *body.lines()])
    return [writer.launch(_summary(loop), loop.layers, lines, blocks, loop.in_place_pairs())]


def copy_loop(source: View, target: View, layers: tuple[str, ...]) -> Loop:
    return Loop((source,), (Store(target, 0),), layers)


def gathering_loop(parts: View, target: View, combine: str, layers: tuple[str, ...]) -> Loop:
    """Combines `parts` along their first axis."""
    repeated = target.restrided([(parts.shape[0], 0), *target.axes])
    return Loop((parts,), (Store(repeated, 0, combine),), layers)


def _summary(loop: Loop) -> str:
    return f"loop {list(loop.shape)} {loop.describe()}"


def _joined(n: int, store: Store, value: str) -> str:
    dtype = store.view.dtype
    return f"total{n} = {expression(store.combine or '', [f'total{n}', value], dtype, dtype)}"


def _reduction(loop: Loop, geometry: Geometry, may_split: bool = True) -> list[Launch]:
    """A team of threads computes each result, and merges its totals in a fixed order.

    Where that would leave the device idle, several teams compute a part each, and a second kernel
    combines the parts. Nothing is atomic, so every run gives the same bits.
    """
    totals = {n: store for n, store in enumerate(loop.stores) if store.combine}
    if geometry.threads * sum(s.view.dtype.itemsize for s in totals.values()) > _MOST_SHARED_BYTES:
        geometry = geometry._replace(side=geometry.side // 2)
    strides = next(iter(totals.values())).view.strides
    largest = max(loop.loads, key=lambda view: sum(map(bool, view.strides)))
    order = [axis for axis in largest.order() if loop.shape[axis] != 1]
    kept, reduced = ([axis for axis in order if bool(strides[axis]) is k] for k in (True, False))
    terms = math.prod(loop.shape[axis] for axis in reduced)
    results = math.prod(loop.shape) // terms

    # Neighbouring threads read neighbouring elements, so a team's members stand `gap` apart.
    threads, along_rows = geometry.threads, order[-1] in reduced
    side_by_side = 1 if along_rows else min(power_of_two_within(results), _WARP, threads // 2)
    team = min(threads // side_by_side, power_of_two_within(terms // _FEWEST_PER_THREAD))
    gap = 1 if along_rows else threads // team
    groups = ceil_div(results, threads // team)
    parts = min(geometry.blocks // groups, terms // (team * _FEWEST_PER_PART)) if may_split else 1
    parts = max(parts, 1)

    stores, finishing = list(loop.stores), []
    for n, (target, term, combine) in totals.items() if parts > 1 else ():
        shape = tuple(extent if strides[axis] else 1 for axis, extent in enumerate(loop.shape))
        first = View.dense(Buffer(parts * results, target.dtype), shape, order)
        stores[n] = Store(first.broadcast(loop.shape), term, combine)
        every = first.restrided([(parts, results), *first.axes])
        last = gathering_loop(every, target.broadcast(shape), combine or "", loop.layers)
        finishing += _reduction(last, geometry, may_split=False)

    writer = KernelWriter(geometry)
    body = Body(writer, replace(loop, stores=tuple(stores)), kept, reduced)
    over_results, over_terms = body.walks
    types = {n: store.view.dtype for n, store in totals.items()}
    word = writer.word
    each_term = [*over_terms.move_to("term"), *body.lines()]
    each_job = [
        "part = job // groups",
        f"result = (job - part * groups) * {word(threads // team)} + seat",
        *over_results.move_to("result"),
        *(
            f"total{n} = {type_name(types[n])}({identity_of(store.combine or '', types[n])})"
            for n, store in totals.items()
        ),
        "if result < results:",
        *indented(
            counting("term", "part * team + member", word(terms), word(parts * team), each_term)
        ),
        "half = team // 2",
        "while half:",
        *(f"    shared{n}[thread] = total{n}" for n in totals),
        "    cuda.syncthreads()",
        "    if member < half:",
        *(f"        other{n} = shared{n}[thread + half * gap]" for n in totals),
        *(f"        {_joined(n, store, f'other{n}')}" for n, store in totals.items()),
        "    cuda.syncthreads()",
        "    half //= 2",
        "if member == 0 and result < results:",
        *(f"    {body.target(n, ' + part * results')} = total{n}" for n in totals),
    ]
    lines = [
        *(f"shared{n} = cuda.shared.array({threads}, {type_name(types[n])})" for n in totals),
        f"team, gap, groups, results = {', '.join(map(word, (team, gap, groups, results)))}",
        "thread = int64(cuda.threadIdx.x)",
        "member = thread // gap % team",
        "seat = thread // (gap * team) * gap + thread % gap",
        *writer.for_each_job(parts * groups, each_job),
    ]
    launch = writer.launch(
        _summary(loop), loop.layers, lines, parts * groups, loop.in_place_pairs()
    )
    return [launch, *finishing]
