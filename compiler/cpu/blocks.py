"""What all kinds of product share: their cost, their blocks and their epilogue."""

import math

from symbind.compiler.cpu import loops
from symbind.compiler.cpu.codegen import block_kernel
from symbind.compiler.cpu.kernels.records import Blocks, Grid, Matrices, Product, Winograd
from symbind.compiler.cpu.machine import Machine
from symbind.compiler.cpu.tasks import Kernel, Task, units_per_item
from symbind.compiler.schedule.buffers import CACHE_LINE, ceil_div
from symbind.compiler.schedule.nests import axes_of, merged, on_axes, unit_axis
from symbind.compiler.schedule.steps import Loop

VECTOR_COST = 0.165  # nanoseconds for a multiply-add
_WEIGHT_COST = 0.05  # nanoseconds to read one from a cache
_PACKING_COST = 0.2
BLOCKS_PER_THREAD = 2
_COARSENESS = 0.1  # The share of time lost with fewer: a core that falls behind gets no help.


def product_cost(loop: Loop, right: Matrices, matrices: int, rows: int) -> float:
    arithmetic = rows * ceil_div(right.columns, right.lanes) * VECTOR_COST
    each = right.depth * (arithmetic + right.columns * _WEIGHT_COST)
    return 100 + matrices * each + loops.loop_cost(loop)


def product_task(
    summary: str,
    loop: Loop,
    kernel: Kernel,
    arguments: Product | Winograd,
    right: Matrices,
    cost: float,
) -> Task:
    left, _, *others = loop.reads
    return Task(
        summary=f"{summary}: {loop.describe()}",
        layers=loop.layers,
        kernel=kernel,
        arguments=arguments,
        reads=[left, right.start.buffer, *others],
        writes=loop.writes,
        items=ceil_div(arguments.blocks.total, arguments.blocks.per_item),
        cost=int(cost),
        in_place=loop.in_place_pairs(),
    )


def even_share(total: int, most: int, unit: int) -> int:
    """The size of the fewest equal parts, each at most `most`, as a multiple of `unit`."""
    units = ceil_div(total, unit)
    return unit * ceil_div(units, ceil_div(units, max(most // unit, 1)))


def block_shape(
    rows: int, right: Matrices, most_rows: int, most_sums: int, wanted: int, left_cost: float
) -> tuple[int, int]:
    """Rows and columns for at least `wanted` blocks, if there can be so many.

    Each row of blocks reads all of the right operand, and each column all of the left, at
    `left_cost` an element. The shape is the one that repeats the least of this.
    """
    panels = ceil_div(right.columns, right.panel_width)
    right_cost = _PACKING_COST if right.pack else _WEIGHT_COST

    def option(height: int) -> tuple[float, int, int]:
        height = min(even_share(rows, height, right.tile_height), rows)
        down = ceil_div(rows, height)
        share = ceil_div(panels, ceil_div(wanted, down)) * right.panel_width
        width = even_share(right.columns, min(most_sums // height, share), right.panel_width)
        across = ceil_div(right.columns, width)
        repeated = down * right.columns * right_cost + across * rows * left_cost
        arithmetic = rows * right.columns / right.lanes * VECTOR_COST
        waiting = 0.0
        if down * across < 4 * wanted and wanted > 1:  # With few blocks, cores finish unevenly.
            cores = ceil_div(wanted, BLOCKS_PER_THREAD)
            longest = ceil_div(down * across, cores) * height * width
            waiting = (longest * cores / (rows * right.columns) - 1) / 2
            waiting += _COARSENESS * (down * across < wanted)
        return (arithmetic + repeated) * (1 + waiting), height, width

    _, height, width = min(
        option(most_rows >> halvings) for halvings in range(4 if wanted > 1 else 1)
    )
    return height, width


def cut(
    loop: Loop,
    matrices: int,
    rows: int,
    right: Matrices,
    shape: tuple[int, int, int],
    cost: float,
    machine: Machine,
    skew: int = CACHE_LINE,
) -> Blocks:
    down, across = ceil_div(rows, shape[0]), ceil_div(right.columns, shape[1])
    total = matrices * down * across
    stride = shape[1] * right.item_bytes
    stride += skew if stride % (4 * CACHE_LINE) == 0 else 0  # Or the rows share a few cache sets.
    epilogue = _epilogue(loop, right.columns, stride, machine)
    return Blocks(*shape, down, across, total, units_per_item(total, cost), stride, epilogue)


def _epilogue(loop: Loop, columns: int, sums_stride: int, machine: Machine) -> Grid:
    """The loop in the order of the sums, which become its first operand."""
    sums = loop.sums
    assert sums is not None
    loop = loop.with_first_load(sums)
    order = sorted(range(len(sums.shape)), key=lambda axis: -(sums.strides[axis] or math.inf))
    axes, unit = axes_of(loop.views, order), unit_axis(len(loop.views))
    last = unit if columns == 1 else axes.pop()
    axes = [*(merged(axes) or [unit]), last]
    views = on_axes(loop.views, axes)
    kernel = block_kernel(loop, views, machine.loop_lanes)
    grid = loops.make_grid(kernel, on_axes(views, [*axes, unit, unit]), views[0].shape)
    steps = [stride for view in views for stride in view.byte_strides[-2:]]
    return grid._replace(starts=(None, *grid.starts[1:]), steps=[sums_stride, *steps[1:]])
