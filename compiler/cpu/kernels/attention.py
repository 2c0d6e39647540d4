"""Takes a block of queries through both products of attention, or through those of its gradient.

The scores are held transposed, with a row for each key and a lane for each query. So only the
queries are transposed, and the register tiles read keys and values where they lie. If the scores
of all keys do not fit, they come in runs: once for each softmax's total, and again for its weights.
"""

from typing import Any, NamedTuple, cast

import numpy as np

from symbind.compiler.cpu.kernels.axes import fill_offsets, offset_of
from symbind.compiler.cpu.kernels.few_queries import Scoring
from symbind.compiler.cpu.kernels.records import (
    ATTENTION_BYTES,
    COLUMN_OPERATIONS,
    FEW_QUERIES,
    MAX_BLOCK_QUERIES,
    MAX_PANEL_ROW_BYTES,
    Adjustment,
    Attention,
    AttentionGradient,
    Rows,
)
from symbind.compiler.cpu.kernels.tiles import Strip, multiply_strip, staged
from symbind.native.intrinsics import address_of, call, helper, pointer, read, stack

_number = COLUMN_OPERATIONS.index
_COPY, _PAD, _MULTIPLY = map(_number, ("copy", "pad", "multiply"))
_SPREAD, _SPREAD_TRUTHS = map(_number, ("spread", "spread_truths"))
_TRANSPOSE, _TRANSPOSE_TRUTHS = map(_number, ("transpose", "transpose_truths"))
_EXPONENTIATE, _NORMALISE = map(_number, ("exponentiate", "normalise"))
_ADD_PRODUCTS, _DIFFERENTIATE = map(_number, ("add_products", "differentiate"))

# For a literal, numba would compile a helper again.
_ZERO, _ONE = cast(tuple[int, int], (np.int64(0), np.int64(1)))
_MOST_LANES = 16
_PART = 128  # Products and operands are taken so many keys at a time.
_PANEL_BYTES = _PART * MAX_PANEL_ROW_BYTES
_OPERAND_BYTES = _PART * _MOST_LANES * 4
_STATISTICS = 3 * MAX_BLOCK_QUERIES
# Peaks start here. From minus infinity, a run of keys that are all masked would give NaN.
_LOWEST = float(np.finfo(np.float32).min)


class _Matrix(NamedTuple):
    start: Any
    down: Any
    across: Any


class _Block(NamedTuple):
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
def _starts(count: int, step: int) -> range:
    return range(0, count, max(step, 1))  # With a step that may be 0, it could raise.


@helper
def _copy_rows(job: Any, address: int, block: Any, own: int, columns: int, is_result: int) -> None:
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
def _clear(job: Any, start: int, down: int, rows: int, columns: int) -> None:
    """Zeros, in whole vectors."""
    zero = stack(np.float32, 1)
    zero[0] = 0
    for column in _starts(columns, job.lanes):
        call(job.operate, _SPREAD, rows, start + 4 * column, down, address_of(zero), 0, 0, 0)


@helper
def _multiply(job: Any, left: Any, right: Any, sums: Any, shape: Any, resumes: int) -> None:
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
                )
                multiply_strip(job.multiply, strip)
                done += vectors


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
def _operand(job: Any, address: int, first: int, rows: int, part: Any, room: int) -> int:
    """Puts an adjustment's operand, if there is one, in `room`. Returns its stride there."""
    if not address:
        return 0
    down = 4 * job.lanes if read(Rows, address).across else 0
    _transpose(job, address, first, rows, (part[0], part[1] if down else 1), _Matrix(room, down, 4))
    return down


@helper
def _adjust(job: Any, chain: int, block: Any, lane: int, x: int, key: int, keys: int) -> None:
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


@helper
def _from_key(address: int, matrix: int, key: int, keys: int) -> Any:
    """The rows of one matrix, of so many `keys`, from `key` on."""
    rows = read(Rows, address)
    return _Matrix(rows.start + offset_of(rows.axes, matrix * keys + key), rows.down, rows.across)


@helper
def _padded(job: Any, count: int) -> int:
    return int(-(-count // job.lanes) * job.lanes)


@helper
def _by_query(job: Any, start: int) -> Any:
    """Memory with a row for each query of a block."""
    return _Matrix(start, 4 * job.room, 4)


@helper
def _transpose_block(job: Any, block: Any, address: int, columns: int, target: int) -> None:
    for lane in _starts(block.rows, job.lanes):
        column = _Matrix(target + 4 * lane, job.stride, 4)
        _transpose(job, address, block.first + lane, block.rows - lane, (_ZERO, columns), column)


@helper
def _score(job: Any, block: Any, left: Any, keys: int, depth: int, right: int, x: int) -> None:
    """A row of `x` for each row of `left`, by its products with a transposed block."""
    shape = keys, depth, _padded(job, block.rows)
    _multiply(job, left, _Matrix(right, job.stride, 4), _Matrix(x, job.stride, 4), shape, _ZERO)


@helper
def _weigh(job: Any, block: Any, key: int, keys: int, totals: int) -> None:
    """Makes the scores the softmax's results for a run of keys, and adds that run to `totals`."""
    left = _from_key(job.keys, block.matrix, key, job.key_count)
    if block.are_few:
        values = _from_key(job.values, block.matrix, key, job.key_count)
        scoring = Scoring(
            block.queries,
            job.key_size,
            keys,
            left.start,
            left.down,
            values.start,
            values.down,
            block.scores,
            job.stride,
        )
        call(job.score_few, staged(scoring), block.rows)
    else:
        _score(job, block, left, keys, job.key_size, block.queries, block.scores)
    for lane in _starts(block.rows, job.lanes):
        x, at = block.scores + 4 * lane, 4 * lane
        _adjust(job, job.of_scores, block, lane, block.scores, key, keys)
        call(job.operate, _EXPONENTIATE, keys, x, job.stride, block.peaks + at, 0, totals + at, 0)
        call(job.operate, _NORMALISE, keys, x, job.stride, block.totals + at, 0, 0, 0)


@helper
def _is_kept(job: Any) -> bool:
    return bool(job.kept and read(Rows, job.kept).run)


@helper
def _kept(job: Any, block: Any, key: int) -> Any:
    """Where a block's weights are kept, from `key` on."""
    rows = _from_key(job.kept, block.matrix, key, job.key_count)
    return rows.start + 4 * (block.first - block.matrix * job.query_count), rows.down


@helper
def _read_queries(job: Any, block: Any) -> None:
    scale, x = block.sums, block.queries
    call(job.operate, _SPREAD, 1, scale, 0, job.scale, 0, 0, 0)
    if block.are_few:
        _copy_rows(job, job.queries, block, x, job.key_size, _ZERO)
        vectors = block.rows * job.room // job.lanes
        call(job.operate, _MULTIPLY, vectors, x, 4 * job.lanes, scale, 0, 0, 0)
    else:
        _transpose_block(job, block, job.queries, job.key_size, x)
        for lane in _starts(block.rows, job.lanes):
            call(job.operate, _MULTIPLY, job.key_size, x + 4 * lane, job.stride, scale, 0, 0, 0)


@helper
def _block(job: Any, matrix: int, number: int, memory: int, statistics: int) -> Any:
    first, room = number * job.block_queries, job.room * job.stride
    rows = min(job.block_queries, job.query_count - first)
    has_whole_vectors = read(Rows, job.keys).across == 4 and job.key_size == job.room
    return _Block(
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
def _begin(job: Any, block: Any) -> None:
    """Makes a block ready to be weighed. If there are several runs, that takes a pass."""
    numbers = pointer(block.peaks, np.float32)
    for at in range(_STATISTICS):
        numbers[at] = _LOWEST if at < MAX_BLOCK_QUERIES else 0
    _read_queries(job, block)
    if job.run < job.key_count:
        for key in _starts(job.key_count, job.run):
            _weigh(job, block, key, min(job.run, job.key_count - key), block.totals)


@helper
def _totals_of_last_pass(job: Any, block: Any) -> int:
    return int(block.spare if job.run < job.key_count else block.totals)


def attend(address: int, begin: int, end: int) -> int:
    job = read(Attention, address)
    memory = address_of(stack(np.int8, ATTENTION_BYTES))
    statistics = address_of(stack(np.float32, _STATISTICS))
    for unit in range(begin * job.per_item, min(end * job.per_item, job.units)):
        matrix, number = divmod(unit, job.blocks)
        block = _block(job, matrix, number, memory, statistics)
        _begin(job, block)
        weights, sums = _Matrix(block.scores, 4, job.stride), _by_query(job, block.sums)
        for key in _starts(job.key_count, job.run):
            keys = min(job.run, job.key_count - key)
            _weigh(job, block, key, keys, _totals_of_last_pass(job, block))
            if _is_kept(job):
                (kept, down), columns = _kept(job, block, key), _padded(job, block.rows)
                call(job.operate, _COPY, keys, kept, down, block.scores, job.stride, columns, 4)
            for lane in _starts(block.rows, job.lanes):
                _adjust(job, job.of_weights, block, lane, block.scores, key, keys)
            values = _from_key(job.values, matrix, key, job.key_count)
            _multiply(job, weights, values, sums, (block.rows, keys, job.value_size), key)
        _copy_rows(job, job.result, block, block.sums, job.value_size, _ONE)
    return 0


@helper
def _add_by_key(job: Any, block: Any, x: int, keys: int, rows: Any, sums: Any, room: int) -> None:
    """`sums += x @ rows`. Those are an address and a size, and the block's are copied to `room`."""
    address, columns = rows
    _copy_rows(job, address, block, room, columns, _ZERO)
    left, shape = _Matrix(x, job.stride, 4), (keys, block.rows, _padded(job, columns))
    _multiply(job, left, _by_query(job, room), sums, shape, _ONE)


@helper
def _differentiate_block(job: Any, gradient: Any, block: Any, share: int) -> None:
    """`share` is the matrix of the keys' and the values' gradients that it adds to."""
    grads = block.scores + job.run * job.stride
    arriving = grads + job.run * job.stride
    room = arriving + job.room * job.stride
    means = address_of(stack(np.float32, MAX_BLOCK_QUERIES))  # of the weights' gradients
    _clear(job, means, _ZERO, _ONE, block.rows)
    _transpose_block(job, block, gradient.arriving, job.value_size, arriving)
    if not _is_kept(job):
        _begin(job, block)
    # With several runs, the means too take a pass of their own.
    passes = 2 if job.run < job.key_count else 1
    for turn in range(passes):
        for key in _starts(job.key_count, job.run):
            keys = min(job.run, job.key_count - key)
            if _is_kept(job):
                (kept, down), columns = _kept(job, block, key), _padded(job, block.rows)
                call(job.operate, _COPY, keys, block.scores, job.stride, kept, down, columns, 4)
            else:
                _weigh(job, block, key, keys, _totals_of_last_pass(job, block))
            values = _from_key(job.values, block.matrix, key, job.key_count)
            _score(job, block, values, keys, job.value_size, arriving, grads)
            for lane in _starts(block.rows, job.lanes):
                x, y, mean = grads + 4 * lane, block.scores + 4 * lane, means + 4 * lane
                _adjust(job, gradient.to_softmax, block, lane, grads, key, keys)
                if turn == 0:
                    call(job.operate, _ADD_PRODUCTS, keys, x, job.stride, y, job.stride, mean, 0)
                if turn == passes - 1:
                    call(job.operate, _DIFFERENTIATE, keys, x, job.stride, y, job.stride, mean, 0)
                    _adjust(job, gradient.to_product, block, lane, grads, key, keys)
                    _adjust(job, job.of_weights, block, lane, block.scores, key, keys)
            if turn < passes - 1:
                continue
            sums = _from_key(gradient.of_values, share, key, job.key_count)
            rows = gradient.arriving, job.value_size
            _add_by_key(job, block, block.scores, keys, rows, sums, room)
            sums = _from_key(gradient.of_keys, share, key, job.key_count)
            _add_by_key(job, block, grads, keys, (job.queries, job.key_size), sums, room)
            right = _from_key(job.keys, block.matrix, key, job.key_count)
            left, shape = _Matrix(grads, 4, job.stride), (block.rows, keys, job.key_size)
            _multiply(job, left, right, _by_query(job, block.sums), shape, key)
    _copy_rows(job, job.result, block, block.sums, job.key_size, _ONE)


def differentiate(address: int, begin: int, end: int) -> int:
    gradient = read(AttentionGradient, address)
    job = read(Attention, gradient.attention)
    memory = address_of(stack(np.int8, ATTENTION_BYTES))
    statistics = address_of(stack(np.float32, _STATISTICS))
    for unit in range(begin * job.per_item, min(end * job.per_item, job.units)):
        for sums, size in ((gradient.of_keys, job.key_size), (gradient.of_values, job.value_size)):
            rows = _from_key(sums, unit, _ZERO, job.key_count)
            _clear(job, rows.start, rows.down, job.key_count, size)
        share, matrix = divmod(unit, job.units // gradient.shares)
        for number in _starts(job.blocks - share, gradient.shares):
            block = _block(job, matrix, share + number, memory, statistics)
            _differentiate_block(job, gradient, block, unit)
    return 0
