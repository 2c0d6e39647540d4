"""Walks the blocks of a loop. Compiled once, it serves every generated block function."""

from typing import Any

import numpy as np

from symbind.compiler.cpu.kernels.records import MAX_AXES, MAX_OPERANDS, Grid
from symbind.native.intrinsics import address_of, call, helper, pointer, read, stack


@helper
def _move(starts: Any, strides: int, operands: int, axis: int, distance: int) -> None:
    along = pointer(strides + 8 * axis * operands, np.int64)
    for operand in range(operands):
        starts[operand] += distance * along[operand]


@helper
def seek(address: int, index: int, position: Any, starts: Any) -> None:
    """Find the block with this flat index: its position, and where each operand starts."""
    grid = read(Grid, address)
    extents, origins = pointer(grid.extents, np.int64), pointer(grid.starts, np.int64)
    for operand in range(grid.operands):
        starts[operand] = origins[operand]
    for axis in range(grid.rank - 1, -1, -1):
        position[axis] = 0
        if index and extents[axis] > 1:
            index, position[axis] = divmod(index, extents[axis])
            _move(starts, grid.strides, grid.operands, axis, position[axis])


@helper
def _fill(starts: Any, steps: Any, rows: int, columns: int) -> None:
    """Store the first operand, a constant of four bytes, all over the second."""
    value, down, across = pointer(starts[0], np.int32)[0], steps[2], steps[3] // 4
    for row in range(rows):
        target = pointer(starts[1] + row * down, np.int32)
        for column in range(columns):
            target[column * across] = value


def run_grid(address: int, begin: int, end: int) -> int:
    grid = read(Grid, address)
    extents = pointer(grid.extents, np.int64)
    position, starts = stack(np.int64, MAX_AXES), stack(np.int64, MAX_OPERANDS)
    first = begin * grid.blocks_per_item
    seek(address, first, position, starts)
    for _ in range(first, min(end * grid.blocks_per_item, grid.blocks)):
        rows = min(grid.block_rows, grid.rows - position[grid.row_axis] * grid.block_rows)
        columns = min(
            grid.block_columns, grid.columns - position[grid.rank - 1] * grid.block_columns
        )
        if grid.block:
            call(grid.block, address_of(starts), grid.steps, rows, columns)
        else:
            _fill(starts, pointer(grid.steps, np.int64), rows, columns)
        for axis in range(grid.rank - 1, -1, -1):
            distance = 1 if position[axis] + 1 < extents[axis] else -position[axis]
            if distance:
                position[axis] += distance
                _move(starts, grid.strides, grid.operands, axis, distance)
            if distance == 1:
                break
    return 0


@helper
def finish(epilogue: int, sums: int, first_row: int, rows: int, column: int, columns: int) -> None:
    """Hand a block of sums to the loop that stores them."""
    finish_into(epilogue, sums, 0, first_row, rows, column, columns)


@helper
def finish_into(
    epilogue: int, sums: int, target: int, first_row: int, rows: int, column: int, columns: int
) -> None:
    """It takes a run of evenly spaced rows at a time. A `target` replaces its last operand."""
    grid = read(Grid, epilogue)
    position, starts = stack(np.int64, MAX_AXES), stack(np.int64, MAX_OPERANDS)
    done = 0
    while done < rows:
        seek(epilogue, (first_row + done) * grid.columns + column, position, starts)
        offset = done * pointer(grid.steps, np.int64)[0]
        starts[0] = sums + offset
        if target:
            starts[grid.operands - 1] = target + offset
        run = min(rows - done, grid.rows - position[grid.row_axis])
        call(grid.block, address_of(starts), grid.steps, run, columns)
        done += run
