"""What all kinds of product share: their cost, their blocks and their epilogue."""

import functools
import math
from math import ceil

from symbind.compiler.cpu import loops
from symbind.compiler.cpu.codegen import block_kernel
from symbind.compiler.cpu.kernels.records import (
    Blocks,
    Depthwise,
    Grid,
    Lines,
    Matrices,
    Product,
    Taps,
    Winograd,
)
from symbind.compiler.cpu.machine import Machine
from symbind.compiler.cpu.tasks import Kernel, Task, Wording, share_out
from symbind.compiler.schedule.buffers import CACHE_LINE
from symbind.compiler.schedule.nests import axes_of, merged, on_axes, unit_axis
from symbind.compiler.schedule.steps import Loop
from symbind.graph.extents import ceil_div, deferred, same, typical

VECTOR_COST = 0.165  # nanoseconds for a multiply-add
_WEIGHT_COST = 0.05  # nanoseconds to read one from a cache
_PACKING_COST = 0.2
BLOCKS_PER_THREAD = 2
_TALL = 8  # tiles. For such a block, an even share of the rows counts for more than whole tiles.
_COARSENESS = 0.1  # The share of time lost with fewer: a core that falls behind gets no help.


def product_cost(loop: Loop, right: Matrices, matrices: int, rows: int) -> int:
    return _sums_cost(matrices, rows, right.depth, right.columns, right.lanes) + loops.loop_cost(
        loop
    )


@deferred
def _sums_cost(matrices: int, rows: int, depth: int, columns: int, lanes: int) -> int:
    arithmetic = rows * ceil(columns / lanes) * VECTOR_COST
    return int(100 + matrices * depth * (arithmetic + columns * _WEIGHT_COST))


def product_task(
    wording: Wording,
    loop: Loop,
    kernel: Kernel,
    arguments: Product | Winograd | Lines | Depthwise,
    right: Matrices | Taps,
    cost: int,
) -> Task:
    left, _, *others = loop.reads
    return Task(
        wording=(*wording, f": {loop.describe()}"),
        layers=loop.layers,
        kernel=kernel,
        arguments=arguments,
        reads=[left, right.start.buffer, *others],
        writes=loop.writes,
        items=ceil_div(arguments.blocks.total, arguments.blocks.per_item),
        cost=cost,
        in_place=loop.in_place_pairs(),
    )


def _even_share(total: int, most: int, unit: int) -> int:
    """The size of the fewest equal parts, each at most `most`, as a multiple of `unit`."""
    units = ceil(total / unit)
    return unit * ceil(units / ceil(units / (most // unit or 1)))


even_share = deferred(_even_share)


def block_shape(
    rows: int,
    right: Matrices,
    most_rows: int,
    most_sums: int,
    sharing: tuple[int, int],
    left_cost: float,
) -> tuple[int, int]:
    """Rows and columns. `sharing` is the cores, and the blocks wanted, if there can be so many.

    Each row of blocks reads all of the right operand, and each column all of the left, at
    `left_cost` an element. The shape is the one that repeats the least of this.
    """
    right_cost = _PACKING_COST if right.pack else _WEIGHT_COST
    tile = right.tile_height, right.panel_width, right.lanes
    return _block_shape(
        rows, right.columns, tile, most_rows, most_sums, *sharing, left_cost, right_cost
    )


@deferred
@functools.lru_cache(4096)
def _block_shape(
    rows: int,
    columns: int,
    tile: tuple[int, int, int],
    most_rows: int,
    most_sums: int,
    cores: int,
    wanted: int,
    left_cost: float,
    right_cost: float,
) -> tuple[int, int]:
    tile_height, panel_width, lanes = tile
    panels = ceil(columns / panel_width)
    arithmetic = rows * columns / lanes * VECTOR_COST
    options = []
    for halvings in range(4 if wanted > 1 else 1):
        most = most_rows >> halvings
        unit = 1 if most >= _TALL * tile_height else tile_height
        height = min(_even_share(rows, most, unit), rows)
        down = ceil(rows / height)
        share = ceil(panels / ceil(wanted / down)) * panel_width
        width = _even_share(columns, min(most_sums // height, share), panel_width)
        across = ceil(columns / width)
        repeated = down * columns * right_cost + across * rows * left_cost
        waiting = 0.0
        if down * across < 4 * wanted and wanted > 1:  # With few blocks, cores finish unevenly.
            longest = ceil(down * across / cores) * height * width
            waiting = (longest * cores / (rows * columns) - 1) / 2
            waiting += _COARSENESS * (down * across < wanted)
        options.append(((arithmetic + repeated) * (1 + waiting), height, width))
        if height <= tile_height or (across == 1 and not waiting):
            break  # Lower blocks could only repeat more.
    return min(options)[1:]


def cut(
    loop: Loop,
    matrices: int,
    rows: int,
    right: Matrices | Taps,
    shape: tuple[int, int, int],
    cost: int,
    machine: Machine,
    skew: int = CACHE_LINE,
) -> Blocks:
    down, across = ceil_div(rows, shape[0]), ceil_div(right.columns, shape[1])
    total = matrices * down * across
    stride = _skewed(shape[1] * right.item_bytes, skew)
    epilogue = epilogue_of(loop, right.columns, stride, machine)
    return Blocks(*shape, down, across, total, share_out(total, cost)[0], stride, epilogue)


@deferred
def _skewed(stride: int, skew: int) -> int:
    """Or the rows would share a few cache sets."""
    return stride + skew if stride % (4 * CACHE_LINE) == 0 else stride


def epilogue_of(loop: Loop, columns: int, sums_stride: int, machine: Machine) -> Grid:
    """The loop in the order of the sums, which become its first operand."""
    sums = loop.sums
    assert sums is not None
    loop = loop.with_first_load(sums)
    order = sorted(
        range(len(sums.shape)), key=lambda axis: -(typical(sums.strides[axis]) or math.inf)
    )
    axes, unit = axes_of(loop.views, order), unit_axis(len(loop.views))
    last = unit if same(columns, 1) else axes.pop()
    axes = [*(merged(axes) or [unit]), last]
    views = on_axes(loop.views, axes)
    kernel = block_kernel(loop, views, machine.loop_lanes)
    grid = loops.make_grid(kernel, on_axes(views, [*axes, unit, unit]), views[0].shape)
    steps = [stride for view in views for stride in view.byte_strides[-2:]]
    return grid._replace(starts=(None, *grid.starts[1:]), steps=[sums_stride, *steps[1:]])
