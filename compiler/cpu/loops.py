"""Cuts a loop into two-dimensional blocks, which suit the vector unit, the cache and the cores."""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence

from symbind.compiler.cpu.codegen import block_kernel
from symbind.compiler.cpu.kernels.records import Grid
from symbind.compiler.cpu.machine import Machine
from symbind.compiler.cpu.tasks import Kernel, Task, either, nanoseconds, only_if, share_out
from symbind.compiler.schedule.buffers import View, is_long
from symbind.compiler.schedule.formulas import Apply
from symbind.compiler.schedule.nests import Axis, axes_of, merged, on_axes
from symbind.compiler.schedule.steps import Loop, Store
from symbind.graph import Shape, TensorType
from symbind.graph.extents import ceil_div, indicator, is_symbolic, maximum, minimum, same, typical

_RUN_GRID = Kernel.imported("grid", "run_grid")

_BLOCK_ELEMENTS = 8192
_MOST_SUMMED_ROWS = 512
_MOST_SUMMED_COLUMNS = 256
_STRIDED_BLOCK_COLUMNS = 64  # The cache lines that one row touches are still there for the next.
_SHORT_AXIS = 4
_MOST_PASSING_ROWS = 16
_MOST_ROUNDS = 2

# Nanoseconds per element.
_OPERAND_COST, _PLAIN_COST, _LIBRARY_COST = 0.06, 0.02, 8.0
_COSTS = {
    **dict.fromkeys(("exp", "log", "tanh", "erf", "sigmoid"), 0.4),
    **dict.fromkeys(("divide", "sqrt"), 0.15),
    **dict.fromkeys(("power", "fmod", "sin", "cos", "tan", "log1p", "expm1"), _LIBRARY_COST),
}


def loop_tasks(loop: Loop, machine: Machine, rounds: int = _MOST_ROUNDS) -> Iterator[Task]:
    """One task, and then more for a reduction that leaves partial results.

    A sum over a symbolic extent goes through at most `rounds` of those.
    """
    views, passed = _with_rows_and_columns(loop, machine.loop_lanes)
    shape, block = views[0].shape, _block_shape(loop, views, rounds)
    if passed and not is_symbolic(shape[-2]):
        block = min(block[0], _MOST_PASSING_ROWS), block[1]
    counts = [
        1 if same(n, most) else ceil_div(n, most) for n, most in zip(shape[-2:], block, strict=True)
    ]
    blocked = [_blocked(view, block, counts) for view in views]
    staged, sums = blocked.copy(), []
    for index, store in enumerate(loop.stores, len(loop.loads)):
        if store.combine and (found := _partial_results(views[index], block, counts)):
            staged[index], shares, total = found
            sums.append(Loop((shares,), (Store(total, 0, store.combine),), loop.layers))
    task = _task(loop, shape, staged, passed, machine)
    if not sums:
        yield task
        return
    summed = [n for n, stride in sums[0].stores[0].view.axes if not stride and is_long(n)]
    if len(summed) == 1 and is_symbolic(summed[0]) and summed[0] in set(counts):
        # At the shapes at which one block has all of each sum, it stores the totals itself.
        is_staged = indicator(summed[0], operator.gt, 1)
        yield either(is_staged, task, _task(loop, shape, blocked, passed, machine))
        yield from only_if(is_staged, (t for each in sums for t in loop_tasks(each, machine, 0)))
    else:
        yield task
        yield from (t for each in sums for t in loop_tasks(each, machine, rounds - 1))


def _totals_index(loop: Loop) -> int | None:
    """Where a reduction's result is among the views. All those of one loop reduce the same axes."""
    for index, store in enumerate(loop.stores, len(loop.loads)):
        if store.combine:
            return index
    return None


def _with_rows_and_columns(loop: Loop, lanes: int) -> tuple[list[View], int]:
    """The loop's views, in the memory order of its result, but with the best two axes last.

    The number is that of the short axes that the rows have passed. A block of rows should go
    through those before the next begins, or the cores would share its cache lines.
    """
    plain = [store.view for store in loop.stores if not store.combine]
    leader = max([*plain, *loop.loads], key=operator.attrgetter("distinct_size"))
    axes = merged(axes_of(loop.views, leader.order()))
    if len(axes) < 2:
        return on_axes(loop.views, axes), 0
    *others, columns = axes
    crossing = _crossing(others, columns)
    if crossing and typical(columns.extent) < lanes <= typical(others[crossing[0]].extent):
        others[crossing[0]], columns = columns, others[crossing[0]]  # Part of a vector is slow.
    elif typical(columns.extent) <= min(_SHORT_AXIS, typical(others[-1].extent)):
        others[-1], columns = columns, others[-1]

    totals, crossing = _totals_index(loop), _crossing(others, columns)
    if totals is not None and columns.strides[totals]:
        rows = _innermost_long(others, [at for at, a in enumerate(others) if not a.strides[totals]])
    elif crossing and typical(others[crossing[0]].extent) > _SHORT_AXIS:
        rows = crossing[0]  # A block should then be short along both directions.
    else:
        rows = _innermost_long(others, range(len(others)))
    passed = [axis.extent for axis in others[rows + 1 :]]
    are_short = all(not is_symbolic(extent) and extent < 2 * _SHORT_AXIS for extent in passed)
    others.append(others.pop(rows))
    return on_axes(loop.views, [*others, columns]), len(passed) * are_short


def _crossing(others: Sequence[Axis], columns: Axis) -> list[int]:
    """The axes along which operands run that are strided in the columns."""
    return [
        at
        for operand, stride in enumerate(columns.strides)
        if abs(typical(stride)) > 1
        for at, axis in enumerate(others)
        if same(axis.strides[operand], 1)
    ]


def _innermost_long(axes: Sequence[Axis], candidates: Sequence[int]) -> int:
    def assured_length(at: int) -> int:
        extent = axes[at].extent  # A symbolic one may well be a batch of one.
        return _SHORT_AXIS + 1 if is_symbolic(extent) else min(extent, 2 * _SHORT_AXIS)

    return max(reversed(candidates), key=assured_length)


def _sums_down(view: View) -> bool:
    return view.strides[-1] != 0 or same(view.shape[-1], 1)


def _block_shape(loop: Loop, views: Sequence[View], rounds: int) -> tuple[int, int]:
    rows, columns = (maximum(extent, 1) for extent in views[0].shape[-2:])
    totals = _totals_index(loop)
    elements = most_columns = _BLOCK_ELEMENTS // (4 if _element_cost(loop) > 1 else 1)
    if totals is not None and _sums_down(views[totals]):
        columns = minimum(columns, _MOST_SUMMED_COLUMNS)
        if rounds <= 0 and is_symbolic(rows):
            return views[0].shape[-2], columns
        return minimum(rows, minimum(_MOST_SUMMED_ROWS, 4 * _BLOCK_ELEMENTS // columns)), columns
    if totals is not None and rounds <= 0 and is_symbolic(columns):
        return minimum(rows, maximum(elements // columns, 1)), views[0].shape[-1]
    is_strided = any(abs(typical(view.strides[-1])) > 1 for view in views)
    if totals is None and typical(rows) > _SHORT_AXIS and is_strided:
        most_columns = _STRIDED_BLOCK_COLUMNS
    columns = minimum(columns, most_columns)
    return minimum(rows, elements // columns), columns


def _blocked(view: View, block: Sequence[int], counts: Sequence[int]) -> View:
    """With the axes (*outer, row block, column block, row, column). Last blocks may overhang."""
    (rows, columns), (down, across) = block, view.strides[-2:]
    strides = (*view.strides[:-2], rows * down, columns * across, down, across)
    return view.restrided(zip((*view.shape[:-2], *counts, *block), strides, strict=True))


def _partial_results(
    totals: View, block: Sequence[int], counts: Sequence[int]
) -> tuple[View, View, View] | None:
    """Where several blocks add to one element, each gets a place for its share.

    The result is those places as the blocks see them, the same as an array, and the totals in that
    array's shape. The shares depend on the shape alone, and so not on the number of threads.
    """
    summed = -2 if _sums_down(totals) else -1
    shape = list(totals.shape)
    shape[summed] = counts[summed]
    remaining = totals.restrided(zip(shape, totals.strides, strict=True))
    if not remaining.repeats:
        return None
    shares = View.temporary(TensorType(remaining.shape, totals.dtype))
    axes = _blocked(shares, block, counts).axes
    axes[summed - 2], axes[summed] = (counts[summed], shares.strides[summed]), (block[summed], 0)
    return shares.restrided(axes), shares, remaining


def make_grid(
    kernel: Kernel | None,
    blocked: Sequence[View],
    shape: Sequence[int],
    cost: int = 0,
    passed: int = 0,
) -> Grid:
    """For a loop of `shape`, whose views have the axes that `_blocked` gives them."""
    *extents, block_rows, block_columns = blocked[0].shape
    *between, down, across = zip(*[view.byte_strides for view in blocked], strict=True)
    blocks, row_axis = math.prod(extents), len(extents) - 2 - passed
    extents.insert(row_axis, extents.pop(-2))
    between.insert(row_axis, between.pop(-2))
    return Grid(
        block=kernel,
        operands=len(blocked),
        starts=tuple(blocked),
        steps=list(itertools.chain(*zip(down, across, strict=True))),
        rank=len(extents),
        row_axis=row_axis,
        extents=extents,
        strides=list(itertools.chain(*between)),
        rows=shape[-2],
        columns=shape[-1],
        block_rows=block_rows,
        block_columns=block_columns,
        blocks=blocks,
        blocks_per_item=share_out(blocks, cost)[0],
    )


def _task(loop: Loop, shape: Shape, blocked: Sequence[View], passed: int, machine: Machine) -> Task:
    cost = loop_cost(loop)
    kernel = None if _is_plain_fill(loop) else block_kernel(loop, blocked, machine.loop_lanes)
    grid = make_grid(kernel, blocked, shape, cost, passed)
    return Task(
        wording=("loop ", shape, f": {loop.describe()}"),
        layers=loop.layers,
        kernel=_RUN_GRID,
        arguments=grid,
        reads=loop.reads,
        writes=[view.buffer for view in blocked[len(loop.loads) :]],
        items=share_out(grid.blocks, cost)[1],
        cost=cost,
        in_place=loop.in_place_pairs(),
    )


def _is_plain_fill(loop: Loop) -> bool:
    """Borders come and go with the size of the input, so filling one must need no new kernel."""
    match loop.formula, loop.stores:
        case [View(buffer=source)], [Store(combine=None)]:
            return source.is_scalar and source.dtype.itemsize == 4
    return False


def _element_cost(loop: Loop) -> float:
    names = [term.name for term in loop.formula if isinstance(term, Apply)]
    return len(loop.views) * _OPERAND_COST + sum(_COSTS.get(name, _PLAIN_COST) for name in names)


def loop_cost(loop: Loop) -> int:
    return 30 + nanoseconds(math.prod(loop.shape), _element_cost(loop))
