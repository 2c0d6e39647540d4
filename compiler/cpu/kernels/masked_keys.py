"""Finds the last keys of attention that a mask hides from all the queries of a block.

Those are left out only where that changes no result, so a NaN or an infinity there still counts.
"""

from typing import Any

import numpy as np

from symbind.compiler.cpu.kernels.axes import offset_of
from symbind.compiler.cpu.kernels.query_blocks import Matrix, from_key, padded, starts
from symbind.compiler.cpu.kernels.records import COLUMN_OPERATIONS, MODERATE, Adjustment, Rows
from symbind.native.intrinsics import call, helper, pointer, read

_ADD = COLUMN_OPERATIONS.index("add")
_BEFORE_ZEROS = COLUMN_OPERATIONS.index("count_before_zeros")
_BEFORE_MODERATE = COLUMN_OPERATIONS.index("count_before_moderate")
_HIDING = -1e9  # This, or less, is what masks add.


@helper
def keys_to_score(job: Any, block: Any) -> int:
    """Without padding, if a mask that is the same for each query is all that adjusts the scores."""
    chain, total = pointer(job.of_scores, np.int64), int(job.key_count)
    if block.are_few or not chain[0] or chain[1] or read(Adjustment, chain[0]).operation != _ADD:
        return total
    mask = read(Rows, read(Adjustment, chain[0]).first)
    if mask.down or block.first % mask.run + block.rows > mask.run:
        return total
    row, last = mask.start + offset_of(mask.axes, block.first), total - 1
    while last and pointer(row + last * mask.across, np.float32)[0] <= _HIDING:
        last -= 1
    # However far the scores lie apart, the last key that is not hidden must outweigh the others.
    lead = pointer(row + last * mask.across, np.float32)[0] - _HIDING
    if last == total - 1 or not lead > 4 * job.key_size * MODERATE**2:
        return total
    keys = from_key(job.keys, block.matrix, last, total)
    values = from_key(job.values, block.matrix, last, total)
    queries = Matrix(block.queries, job.stride, 4)
    is_outweighed = not (
        _before_moderate(job, queries, job.key_size, padded(job, block.rows))
        or _before_moderate(job, keys, total - last, job.key_size)
        or _before_moderate(job, values, total - last, job.value_size)
    )
    return last + 1 if is_outweighed else total


@helper
def keys_to_mix(job: Any, block: Any, values: Any, keys: int) -> int:
    """Of a run of keys that has been weighed, those before the last ones whose weights are 0."""
    if block.are_few:
        return keys
    count = 1
    for lane in starts(block.rows, job.lanes):
        x = block.scores + 4 * lane + count * job.stride
        count += call(job.operate, _BEFORE_ZEROS, keys - count, x, job.stride, 0, 0, 0, 0)
    rest = Matrix(values.start + count * values.down, values.down, values.across)
    return count + _before_moderate(job, rest, keys - count, job.value_size)


@helper
def _before_moderate(job: Any, matrix: Any, rows: int, columns: int) -> int:
    """The rows before the last ones that are known to hold only `MODERATE` numbers."""
    if matrix.across != 4 or columns % job.lanes:
        return rows
    count = 0
    for column in starts(columns, job.lanes):
        x = matrix.start + 4 * column + count * matrix.down
        count += call(job.operate, _BEFORE_MODERATE, rows - count, x, matrix.down, 0, 0, 0, 0)
    return count
