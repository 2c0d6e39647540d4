"""Cuts a contraction into blocks that suit the caches and keep the cores busy."""

import functools
import operator
from collections.abc import Iterator
from dataclasses import replace

from symbind.compiler.cpu import loops
from symbind.compiler.cpu.blocks import (
    BLOCKS_PER_THREAD,
    block_shape,
    cut,
    even_share,
    product_cost,
    product_task,
)
from symbind.compiler.cpu.kernels.records import (
    ADJACENT_STEPS,
    MASK_BITS,
    MAX_BLOCK_DEPTH,
    MAX_BLOCK_ROWS,
    SUMS_BYTES,
    Axes,
    Direct,
    Grid,
    Matrices,
    Product,
)
from symbind.compiler.cpu.lines import line_task
from symbind.compiler.cpu.machine import Machine
from symbind.compiler.cpu.panels import Rights, flat_axes
from symbind.compiler.cpu.skipping import skipping_block, skipping_for
from symbind.compiler.cpu.tasks import SPLIT_COST, Kernel, Task, either, only_if
from symbind.compiler.cpu.winograd import convolution_task
from symbind.compiler.schedule.buffers import CACHE_LINE, View, is_long
from symbind.compiler.schedule.formulas import Apply
from symbind.compiler.schedule.steps import Contraction, Loop, Store
from symbind.graph import TensorType
from symbind.graph.extents import ceil_div, deferred, indicator, is_symbolic, same, typical
from symbind.graph.types import FLOAT32

_MULTIPLY = Kernel.imported("product", "multiply")
_INDIRECT = Direct(None, 0, None)

_MOST_SLICES = 16  # Slices decide the order of a sum, so they do not depend on the threads.
_MOST_BLOCKS_PER_THREAD, _LEAST_BLOCK_COST = 8, 10_000
_LEAST_TURNING_PANELS = 6
_READING_COST, _TURNING_COST = 0.05, 0.35  # nanoseconds for an element of the left operand
_PANEL_BYTES, _LEAST_BLOCK_DEPTH = 24 * 1024, 128  # A panel leaves room in the first cache.
_LEAST_SLICE_DEPTH = 1024
_MOST_SLICE_DEPTH = 16384  # A longer sum in one accumulator would drift.


def packs_ahead(product: Contraction) -> int:
    """1 at the shapes at which several blocks would otherwise each pack the same panels."""
    if product.tiling:
        return 1
    is_tall = indicator(product.extents[1], operator.gt, 2 * MAX_BLOCK_ROWS)
    return is_tall * indicator(_slice_count(product), operator.eq, 1)


def product_tasks(loop: Loop, rights: Rights, machine: Machine, has_zeros: bool) -> Iterator[Task]:
    """With `has_zeros`, it is worth looking for them in the left operand."""
    product, sums = loop.contraction, loop.sums
    assert product is not None and sums is not None
    if product.tiling and product.tiling.window.rank == 1:
        yield line_task(loop, product.left, product.tiling.window, rights.always, machine)
        return
    if product.tiling:
        yield convolution_task(loop, product.left, product.tiling, rights.always, machine)
        return
    if same(slices := _slice_count(product), 1):
        yield _multiply_either(loop, rights, machine, has_zeros)
        return

    # Few, long sums: each slice of the depth gives a share, and those are added up.
    batch, rows, _, columns = product.extents
    shape, is_sliced = (batch, slices, rows, columns), indicator(slices, operator.gt, 1)
    block, shares = (View.temporary(TensorType(shape, sums.dtype)) for _ in range(2))
    shares.buffer.size *= is_sliced
    product.sums.size *= is_sliced
    sliced = replace(product, sums=block.buffer)
    total = View.dense(product.sums, (batch, 1, rows, columns)).broadcast(shape)
    keep = Loop((block,), (Store(shares, 0),), loop.layers, sliced)
    task = _multiply(keep, rights.always, slices, machine, has_zeros=False)
    if is_symbolic(is_sliced):
        task = either(is_sliced, task, _multiply_either(loop, rights, machine, has_zeros))
    yield task
    add = Loop((shares,), (Store(total, 0, "add"),), loop.layers)
    yield from only_if(is_sliced, loops.loop_tasks(add, machine, rounds=0))
    yield from only_if(is_sliced, loops.loop_tasks(replace(loop, contraction=None), machine))


def _slice_count(product: Contraction) -> int:
    batch, rows, depth, columns = product.extents
    is_shallow = not is_symbolic(depth) and depth < 2 * _LEAST_SLICE_DEPTH
    return 1 if is_shallow else _slices(batch, rows, depth, columns)


@functools.partial(deferred, least=1)
def _slices(batch: int, rows: int, depth: int, columns: int) -> int:
    if rows * columns > 4 * depth:
        return 1
    slices = max(min(depth // _LEAST_SLICE_DEPTH, ceil_div(_MOST_SLICES, batch)), 1)
    slices = max(slices, ceil_div(depth, _MOST_SLICE_DEPTH))
    return ceil_div(depth, ceil_div(depth, slices))


def _multiply_either(loop: Loop, rights: Rights, machine: Machine, has_zeros: bool) -> Task:
    def multiply(right: Matrices) -> Task:
        return _multiply(loop, right, 1, machine, has_zeros)

    if rights.packed:
        return either(rights.is_packed, multiply(rights.packed), multiply(rights.always))
    return multiply(rights.always)


@deferred
def _sharing(cost: int, threads: int, matrices: int, turns: int) -> tuple[int, int]:
    """The cores and the blocks for each matrix. With more blocks, a slow core holds up less.

    But each one that `turns` its left operand does so anew.
    """
    if cost < SPLIT_COST:
        return 1, 1
    most = BLOCKS_PER_THREAD if turns else _MOST_BLOCKS_PER_THREAD
    each = max(min(cost // (threads * _LEAST_BLOCK_COST), most), BLOCKS_PER_THREAD)
    return -(-threads // matrices), -(-each * threads // matrices)


@deferred
def _block_depth(panel_row_bytes: int) -> int:
    return min(max(_PANEL_BYTES // panel_row_bytes, _LEAST_BLOCK_DEPTH), MAX_BLOCK_DEPTH)


def _direct(loop: Loop, epilogue: Grid, allows_bias: bool) -> Direct:
    """What the tiles can do of the epilogue: all of it, or nothing."""
    match loop.formula:
        case [View()]:
            bias = None
        case [View(), View(), Apply(name="add")] if allows_bias:
            bias = epilogue.starts[1]
        case _:
            return _INDIRECT
    if len(loop.stores) > 1 or epilogue.rank > 2:
        return _INDIRECT
    down, across = epilogue.strides[: epilogue.operands], epilogue.strides[epilogue.operands :]
    are_adjacent = all(same(stride, loop.formula[0].dtype.itemsize) for stride in across)
    is_one_row = bias is None or same(down[1], 0)
    return Direct(epilogue.starts[-1], down[-1], bias) if are_adjacent and is_one_row else _INDIRECT


def _lies_in_runs(depth: Axes) -> bool:
    """Whether its words can be tested for zeros a vector at a time."""
    if is_symbolic((depth.extents[-1], depth.strides[-1])) or depth.strides[-1] != 4:
        return False
    return depth.rank == 1 or depth.extents[-1] % ADJACENT_STEPS == 0


def _multiply(loop: Loop, right: Matrices, slices: int, machine: Machine, has_zeros: bool) -> Task:
    product = loop.contraction
    assert product is not None
    left = product.left
    batch, rows, depth, columns = product.extents
    cost = product_cost(loop, right, batch, rows)
    first_depth_axis = len(left.shape) - product.depth_rank
    row_axes = flat_axes(left, left.axes[product.batch_rank : first_depth_axis])
    depth_axes = flat_axes(left, left.axes[first_depth_axis:])
    turns_left = 0
    if left.dtype == FLOAT32 and same(tuple(row_axes.strides), (FLOAT32.itemsize,)):
        is_wide = indicator(columns, operator.ge, _LEAST_TURNING_PANELS * right.panel_width)
        turns_left = is_wide * indicator(abs(depth_axes.strides[-1]), operator.ge, 8 * CACHE_LINE)
    can_skip = has_zeros and (same(turns_left, 1) or _lies_in_runs(depth_axes))
    skipping = skipping_for(product, right, machine) if can_skip else None
    sharing = _sharing(cost, machine.threads, batch * slices, turns_left)
    most_sums = (SUMS_BYTES - MAX_BLOCK_ROWS * CACHE_LINE) // right.item_bytes
    if skipping:
        block = skipping_block(rows, columns, skipping.least_columns, most_sums, sharing[0])
    else:
        left_cost = _TURNING_COST if typical(turns_left) else _READING_COST
        block = block_shape(rows, right, MAX_BLOCK_ROWS, most_sums, sharing, left_cost)
    slice_depth, unit = ceil_div(depth, slices), MASK_BITS if skipping else ADJACENT_STEPS
    shape = (
        *block,
        even_share(slice_depth, _block_depth(right.panel_width * right.item_bytes), unit),
    )
    blocks = cut(loop, batch * slices, rows, right, shape, cost, machine)
    arguments = Product(
        left=left,
        batch_axes=flat_axes(left, left.axes[: product.batch_rank]),
        row_axes=row_axes,
        depth_axes=depth_axes,
        rows=rows,
        turns_left=turns_left,
        right=right,
        slices=slices,
        slice_depth=slice_depth,
        blocks=blocks,
        skip=skipping.kernel if skipping else None,
        direct=_direct(loop, blocks.epilogue, allows_bias=not skipping),  # Row tiles add none.
    )
    left_shape = (batch, rows, depth) if is_long(batch) else (rows, depth)
    wording = "product ", left_shape, " x ", (depth, columns)
    return product_task(wording, loop, _MULTIPLY, arguments, right, cost)
