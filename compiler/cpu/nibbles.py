"""The task for a product with weights of four bits."""

import functools

from symbind.compiler.cpu.blocks import BLOCKS_PER_THREAD, VECTOR_COST, even_share
from symbind.compiler.cpu.kernels.records import MAX_BLOCK_ROWS, MAX_LONE_ROWS, Nibbles
from symbind.compiler.cpu.machine import Machine
from symbind.compiler.cpu.panels import tile_kernel
from symbind.compiler.cpu.tasks import Kernel, Task, nanoseconds, share_out
from symbind.compiler.schedule.steps import Call
from symbind.graph.extents import ceil_div, deferred
from symbind.graph.types import FLOAT32

_WIDENING_ROWS = 1  # Widening a weight takes as long as multiplying so many rows by it.
_MOST_BLOCK_COLUMNS = 256


def panel_width(machine: Machine) -> int:
    return machine.lanes * (4 if machine.registers >= 32 else 2)


def nibble_task(call: Call, machine: Machine) -> Task:
    (left, codes, scales, zeros), (sums,) = call.inputs, call.outputs
    (rows, depth), (panels, blocks, _, width) = left.shape, codes.shape
    vectors = width // machine.lanes
    cost = nanoseconds((rows + _WIDENING_ROWS) * depth * panels * vectors, VECTOR_COST) + 100
    block_rows = even_share(rows, MAX_BLOCK_ROWS, machine.tile_heights[vectors - 1])
    down = ceil_div(rows, block_rows)
    block_panels = _block_panels(panels, _MOST_BLOCK_COLUMNS // width, rows, down, machine.threads)
    across = ceil_div(panels, block_panels)
    per_item, items = share_out(down * across, cost)
    arguments = Nibbles(
        left=left,
        rows=rows,
        depth=depth,
        codes=codes,
        scales=scales,
        zeros=zeros,
        zeros_stride=zeros.strides[0],
        panels=panels,
        scaled_depth=depth // blocks,
        sums=sums,
        block_rows=block_rows,
        block_panels=block_panels,
        across=across,
        total=down * across,
        per_item=per_item,
        multiply=tile_kernel(FLOAT32, machine),
    )
    return Task(
        wording=("product ", (rows, depth), " x ", (depth, panels * width), " of four bits"),
        layers=call.layers,
        kernel=Kernel.specialised("nibbles", "nibble_multiplier", machine.lanes, vectors),
        arguments=arguments,
        reads=call.reads,
        writes=call.writes,
        items=items,
        cost=cost,
    )


@functools.partial(deferred, least=1)
def _block_panels(panels: int, most: int, rows: int, down: int, threads: int) -> int:
    if rows <= MAX_LONE_ROWS:
        return 2
    across = ceil_div(2 * BLOCKS_PER_THREAD * threads, down)
    return even_share(panels, min(ceil_div(panels, across), most), 1)
