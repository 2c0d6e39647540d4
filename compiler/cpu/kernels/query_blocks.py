"""A block of attention's queries: its memory, its products, and the ways in and out of it."""

from typing import Any, NamedTuple, cast

import numpy as np

from symbind.compiler.cpu.kernels.axes import fill_offsets, offset_of
from symbind.compiler.cpu.kernels.records import (
    COLUMN_OPERATIONS,
    FEW_QUERIES,
    MAX_BLOCK_QUERIES,
    MAX_PANEL_ROW_BYTES,
    Adjustment,
    Rows,
)
from symbind.compiler.cpu.kernels.tiles import Strip, multiply_strip
from symbind.native.intrinsics import address_of, call, helper, pointer, read, stack

_COPY, _PAD = map(COLUMN_OPERATIONS.index, ("copy", "pad"))
_SPREAD, _SPREAD_TRUTHS = map(COLUMN_OPERATIONS.index, ("spread", "spread_truths"))
_TRANSPOSE, _TRANSPOSE_TRUTHS = map(COLUMN_OPERATIONS.index, ("transpose", "transpose_truths"))

# For a literal, numba would compile a helper again.
ZERO, ONE = cast(tuple[int, int], (np.int64(0), np.int64(1)))
STATISTICS = 3 * MAX_BLOCK_QUERIES  # floats: a block's peaks, totals and spare ones

_MOST_LANES = 16
_PART = 128  # Products and operands are taken so many keys at a time.
_PANEL_BYTES = _PART * MAX_PANEL_ROW_BYTES
_OPERAND_BYTES = _PART * _MOST_LANES * 4


class Matrix(NamedTuple):
    start: Any
    down: Any
    across: Any


class Block(NamedTuple):
    """Some queries of one matrix, from the row `first` on, and the addresses of their memory."""

    matrix: Any
    first: Any
    rows: Any
    are_few: Any
    peaks: Any
    totals: Any
    spare: Any  # for totals that are known already
    queries: Any  # scaled, and transposed unless they `are_few`
    sums: Any  # a row for each query
    scores: Any


@helper
def block_at(job: Any, matrix: int, number: int, memory: int, statistics: int) -> Any:
    first, room = number * job.block_queries, job.room * job.stride
    rows = min(job.block_queries, job.query_count - first)
    has_whole_vectors = read(Rows, job.keys).across == 4 and job.key_size == job.room
    return Block(
        matrix,
        matrix * job.query_count + first,
        rows,
        int(has_whole_vectors and rows <= min(FEW_QUERIES, job.lanes // 2)),
        statistics,
        statistics + 4 * MAX_BLOCK_QUERIES,
        statistics + 8 * MAX_BLOCK_QUERIES,
        memory,
        memory + room,
        memory + 2 * room,
    )


@helper
def starts(count: int, step: int) -> range:
    return range(0, count, max(step, 1))  # With a step that may be 0, it could raise.


@helper
def padded(job: Any, count: int) -> int:
    return int(-(-count // job.lanes) * job.lanes)


@helper
def by_query(job: Any, start: int) -> Any:
    """Memory with a row for each query of a block."""
    return Matrix(start, 4 * job.room, 4)


@helper
def from_key(address: int, matrix: int, key: int, keys: int) -> Any:
    """The rows of one matrix, of so many `keys`, from `key` on."""
    rows = read(Rows, address)
    return Matrix(rows.start + offset_of(rows.axes, matrix * keys + key), rows.down, rows.across)


@helper
def copy_rows(job: Any, address: int, block: Any, own: int, columns: int, is_result: int) -> None:
    """Between a block's rows of an array and its `own`, a run of evenly spaced rows at a time."""
    array, down, done = read(Rows, address), 4 * job.room, 0
    while done < block.rows:
        row = block.first + done
        run = min(block.rows - done, array.run - row % array.run)
        theirs, ours = array.start + offset_of(array.axes, row), own + done * down
        if is_result:
            call(job.operate, _COPY, run, theirs, array.down, ours, down, columns, 4)
        else:
            call(job.operate, _PAD, run, ours, down, theirs, array.down, columns, array.across)
        done += run


@helper
def clear(job: Any, start: int, down: int, rows: int, columns: int) -> None:
    """Zeros, in whole vectors."""
    zero = stack(np.float32, 1)
    zero[0] = 0
    for column in starts(columns, job.lanes):
        call(job.operate, _SPREAD, rows, start + 4 * column, down, address_of(zero), 0, 0, 0)


@helper
def multiply(job: Any, left: Any, right: Any, sums: Any, shape: Any, resumes: int) -> None:
    """`sums = left @ right`, or `+=`. The rows of `sums` have room for whole vectors."""
    (rows, depth, columns), across = shape, right.across
    row_offsets, depth_offsets = stack(np.int64, _PART), stack(np.int64, _PART)
    packed = address_of(stack(np.int8, _PANEL_BYTES))
    for row in range(min(rows, _PART)):
        row_offsets[row] = row * left.down
    for k in range(min(depth, _PART)):
        depth_offsets[k] = k * left.across
    all_vectors = -(-columns // job.lanes)
    for k in range(0, depth, _PART):
        steps = min(depth - k, _PART)
        for top in range(0, rows, _PART):
            done = 0
            for panels in range(-(-all_vectors // job.widest), 0, -1):
                vectors, column = -(-(all_vectors - done) // panels), done * job.lanes
                panel, down = right.start + k * right.down + column * across, right.down
                width = min(vectors * job.lanes, columns - column)
                if across != 4 or width < vectors * job.lanes:
                    source, panel, down = panel, packed, 4 * vectors * job.lanes
                    call(job.operate, _PAD, steps, panel, down, source, right.down, width, across)
                strip = Strip(
                    min(rows - top, _PART),
                    vectors,
                    left.start + top * left.down + k * left.across,
                    address_of(row_offsets),
                    address_of(depth_offsets),
                    steps,
                    panel,
                    down,
                    sums.start + top * sums.down + 4 * column,
                    sums.down,
                    resumes + k,
                    0,
                    0,
                    0,
                )
                multiply_strip(job.multiply, strip)
                done += vectors


@helper
def score(job: Any, block: Any, left: Any, keys: int, depth: int, right: int, x: int) -> None:
    """A row of `x` for each row of `left`, by its products with a transposed block."""
    shape = keys, depth, padded(job, block.rows)
    multiply(job, left, Matrix(right, job.stride, 4), Matrix(x, job.stride, 4), shape, ZERO)


@helper
def _transpose(job: Any, address: int, first: int, rows: int, part: Any, target: Any) -> None:
    """A `part` of each of up to a vector's worth of rows, as a column. The last row fills it up."""
    source, (column, count) = read(Rows, address), part
    start, offsets = source.start + column * source.across, stack(np.int64, _MOST_LANES)
    fill_offsets(offsets, source.axes, first, min(rows, job.lanes))
    are_alike, are_floats = True, source.item_bytes == 4
    for lane in range(job.lanes):
        offsets[lane] = offsets[min(lane, rows - 1)]
        are_alike &= offsets[lane] == offsets[0]
    if are_alike:
        operation, start = _SPREAD if are_floats else _SPREAD_TRUTHS, start + offsets[0]
    elif source.across == source.item_bytes and count >= job.lanes:
        operation = _TRANSPOSE if are_floats else _TRANSPOSE_TRUTHS
    else:
        for at in range(count):
            words = pointer(target.start + at * target.down, np.int32)
            for lane in range(job.lanes):
                place = start + at * source.across + offsets[lane]
                words[lane] = (
                    pointer(place, np.int32)[0] if are_floats else pointer(place, np.int8)[0]
                )
        return
    table = address_of(offsets)
    call(job.operate, operation, count, target.start, target.down, start, source.across, table, 0)


@helper
def transpose_block(job: Any, block: Any, address: int, columns: int, target: int) -> None:
    for lane in starts(block.rows, job.lanes):
        column = Matrix(target + 4 * lane, job.stride, 4)
        _transpose(job, address, block.first + lane, block.rows - lane, (ZERO, columns), column)


@helper
def _operand(job: Any, address: int, first: int, rows: int, part: Any, room: int) -> int:
    """Puts an adjustment's operand, if there is one, in `room`. Returns its stride there."""
    if not address:
        return 0
    down = 4 * job.lanes if read(Rows, address).across else 0
    _transpose(job, address, first, rows, (part[0], part[1] if down else 1), Matrix(room, down, 4))
    return down


@helper
def adjust(job: Any, chain: int, block: Any, lane: int, x: int, key: int, keys: int) -> None:
    """Applies a chain to the column at `lane` of `x`, which has some keys from `key` on."""
    a, b = address_of(stack(np.int8, _OPERAND_BYTES)), address_of(stack(np.int8, _OPERAND_BYTES))
    first, rows = block.first + lane, block.rows - lane
    while pointer(chain, np.int64)[0]:
        step = read(Adjustment, pointer(chain, np.int64)[0])
        for done in range(0, keys, _PART):
            part = key + done, min(keys - done, _PART)
            a_step = _operand(job, step.first, first, rows, part, a)
            b_step = _operand(job, step.second, first, rows, part, b)
            column = x + 4 * lane + done * job.stride
            call(job.operate, step.operation, part[1], column, job.stride, a, a_step, b, b_step)
        chain += 8
