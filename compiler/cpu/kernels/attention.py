"""Takes a block of queries through both products of attention.

The scores are held transposed, with a row for each key and a lane for each query. So only the
queries are transposed, and the register tiles read keys and values where they lie. If the scores
of all keys do not fit, they come in runs: once for each softmax's total, and again for its weights.
"""

from typing import Any

import numpy as np

from symbind.compiler.cpu.kernels.few_queries import Scoring
from symbind.compiler.cpu.kernels.masked_keys import keys_to_mix, keys_to_score
from symbind.compiler.cpu.kernels.query_blocks import (
    ONE,
    STATISTICS,
    ZERO,
    Matrix,
    adjust,
    block_at,
    by_query,
    copy_rows,
    from_key,
    multiply,
    padded,
    score,
    starts,
    transpose_block,
)
from symbind.compiler.cpu.kernels.records import (
    ATTENTION_BYTES,
    COLUMN_OPERATIONS,
    MAX_BLOCK_QUERIES,
    Attention,
    Rows,
)
from symbind.compiler.cpu.kernels.staging import staged
from symbind.native.intrinsics import address_of, call, helper, pointer, read, stack

_COPY, _SPREAD, _MULTIPLY = map(COLUMN_OPERATIONS.index, ("copy", "spread", "multiply"))
_EXPONENTIATE, _NORMALISE = map(COLUMN_OPERATIONS.index, ("exponentiate", "normalise"))

# Peaks start here. From minus infinity, a run of keys that are all masked would give NaN.
_LOWEST = float(np.finfo(np.float32).min)


@helper
def _read_queries(job: Any, block: Any) -> None:
    scale, x = block.sums, block.queries
    call(job.operate, _SPREAD, 1, scale, 0, job.scale, 0, 0, 0)
    if block.are_few:
        copy_rows(job, job.queries, block, x, job.key_size, ZERO)
        vectors = block.rows * job.room // job.lanes
        call(job.operate, _MULTIPLY, vectors, x, 4 * job.lanes, scale, 0, 0, 0)
    else:
        transpose_block(job, block, job.queries, job.key_size, x)
        for lane in starts(block.rows, job.lanes):
            call(job.operate, _MULTIPLY, job.key_size, x + 4 * lane, job.stride, scale, 0, 0, 0)


@helper
def weigh(job: Any, block: Any, key: int, keys: int, totals: int) -> None:
    """Makes the scores the softmax's results for a run of keys, and adds that run to `totals`."""
    left = from_key(job.keys, block.matrix, key, job.key_count)
    if block.are_few:
        values = from_key(job.values, block.matrix, key, job.key_count)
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
        score(job, block, left, keys, job.key_size, block.queries, block.scores)
    for lane in starts(block.rows, job.lanes):
        x, at = block.scores + 4 * lane, 4 * lane
        adjust(job, job.of_scores, block, lane, block.scores, key, keys)
        call(job.operate, _EXPONENTIATE, keys, x, job.stride, block.peaks + at, 0, totals + at, 0)
        call(job.operate, _NORMALISE, keys, x, job.stride, block.totals + at, 0, 0, 0)


@helper
def begin_block(job: Any, block: Any, needs_all_keys: bool) -> int:
    """Makes a block ready to be weighed, and says by how many keys. Several runs take a pass."""
    numbers = pointer(block.peaks, np.float32)
    for at in range(STATISTICS):
        numbers[at] = _LOWEST if at < MAX_BLOCK_QUERIES else 0
    _read_queries(job, block)
    count = job.key_count if needs_all_keys else keys_to_score(job, block)
    if job.run < job.key_count:
        for key in starts(count, job.run):
            weigh(job, block, key, min(job.run, count - key), block.totals)
    return int(count)


@helper
def totals_of_last_pass(job: Any, block: Any) -> int:
    return int(block.spare if job.run < job.key_count else block.totals)


@helper
def is_kept(job: Any) -> bool:
    return bool(job.kept and read(Rows, job.kept).run)


@helper
def kept_weights(job: Any, block: Any, key: int) -> Any:
    """Where a block's weights are kept, from `key` on."""
    rows = from_key(job.kept, block.matrix, key, job.key_count)
    return rows.start + 4 * (block.first - block.matrix * job.query_count), rows.down


def attend(address: int, begin: int, end: int) -> int:
    job = read(Attention, address)
    memory = address_of(stack(np.int8, ATTENTION_BYTES))
    statistics = address_of(stack(np.float32, STATISTICS))
    for unit in range(begin * job.per_item, min(end * job.per_item, job.units)):
        matrix, number = divmod(unit, job.blocks)
        block = block_at(job, matrix, number, memory, statistics)
        count = begin_block(job, block, is_kept(job) or pointer(job.of_weights, np.int64)[0] != 0)
        weights, sums = Matrix(block.scores, 4, job.stride), by_query(job, block.sums)
        for key in starts(count, job.run):
            keys = min(job.run, count - key)
            weigh(job, block, key, keys, totals_of_last_pass(job, block))
            if is_kept(job):
                (kept, down), columns = kept_weights(job, block, key), padded(job, block.rows)
                call(job.operate, _COPY, keys, kept, down, block.scores, job.stride, columns, 4)
            for lane in starts(block.rows, job.lanes):
                adjust(job, job.of_weights, block, lane, block.scores, key, keys)
            values = from_key(job.values, matrix, key, job.key_count)
            shape = block.rows, keys_to_mix(job, block, values, keys), job.value_size
            multiply(job, weights, values, sums, shape, key)
        copy_rows(job, job.result, block, block.sums, job.value_size, ONE)
    return 0
