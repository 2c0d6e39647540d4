"""The gradient of attention.

A unit of work owns the gradients of its keys and values, and adds to them block after block.
"""

from typing import Any

import numpy as np

from symbind.compiler.cpu.kernels.attention import (
    begin_block,
    is_kept,
    kept_weights,
    totals_of_last_pass,
    weigh,
)
from symbind.compiler.cpu.kernels.query_blocks import (
    ONE,
    STATISTICS,
    ZERO,
    Matrix,
    adjust,
    block_at,
    by_query,
    clear,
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
    AttentionGradient,
)
from symbind.native.intrinsics import address_of, call, helper, read, stack

_COPY, _ADD_PRODUCTS, _DIFFERENTIATE = map(
    COLUMN_OPERATIONS.index, ("copy", "add_products", "differentiate")
)


@helper
def _add_by_key(job: Any, block: Any, x: int, keys: int, rows: Any, sums: Any, room: int) -> None:
    """`sums += x @ rows`. Those are an address and a size, and the block's are copied to `room`."""
    address, columns = rows
    copy_rows(job, address, block, room, columns, ZERO)
    left, shape = Matrix(x, job.stride, 4), (keys, block.rows, padded(job, columns))
    multiply(job, left, by_query(job, room), sums, shape, ONE)


@helper
def _differentiate_block(job: Any, gradient: Any, block: Any, share: int) -> None:
    """`share` is the matrix of the keys' and the values' gradients that it adds to."""
    grads = block.scores + job.run * job.stride
    arriving = grads + job.run * job.stride
    room = arriving + job.room * job.stride
    means = address_of(stack(np.float32, MAX_BLOCK_QUERIES))  # of the weights' gradients
    clear(job, means, ZERO, ONE, block.rows)
    transpose_block(job, block, gradient.arriving, job.value_size, arriving)
    if not is_kept(job):
        begin_block(job, block, True)
    # With several runs, the means too take a pass of their own.
    passes = 2 if job.run < job.key_count else 1
    for turn in range(passes):
        for key in starts(job.key_count, job.run):
            keys = min(job.run, job.key_count - key)
            if is_kept(job):
                (kept, down), columns = kept_weights(job, block, key), padded(job, block.rows)
                call(job.operate, _COPY, keys, block.scores, job.stride, kept, down, columns, 4)
            else:
                weigh(job, block, key, keys, totals_of_last_pass(job, block))
            values = from_key(job.values, block.matrix, key, job.key_count)
            score(job, block, values, keys, job.value_size, arriving, grads)
            for lane in starts(block.rows, job.lanes):
                x, y, mean = grads + 4 * lane, block.scores + 4 * lane, means + 4 * lane
                adjust(job, gradient.to_softmax, block, lane, grads, key, keys)
                if turn == 0:
                    call(job.operate, _ADD_PRODUCTS, keys, x, job.stride, y, job.stride, mean, 0)
                if turn == passes - 1:
                    call(job.operate, _DIFFERENTIATE, keys, x, job.stride, y, job.stride, mean, 0)
                    adjust(job, gradient.to_product, block, lane, grads, key, keys)
                    adjust(job, job.of_weights, block, lane, block.scores, key, keys)
            if turn < passes - 1:
                continue
            sums = from_key(gradient.of_values, share, key, job.key_count)
            rows = gradient.arriving, job.value_size
            _add_by_key(job, block, block.scores, keys, rows, sums, room)
            sums = from_key(gradient.of_keys, share, key, job.key_count)
            _add_by_key(job, block, grads, keys, (job.queries, job.key_size), sums, room)
            right = from_key(job.keys, block.matrix, key, job.key_count)
            left, shape = Matrix(grads, 4, job.stride), (block.rows, keys, job.key_size)
            multiply(job, left, right, by_query(job, block.sums), shape, key)
    copy_rows(job, job.result, block, block.sums, job.key_size, ONE)


def differentiate(address: int, begin: int, end: int) -> int:
    gradient = read(AttentionGradient, address)
    job = read(Attention, gradient.attention)
    memory = address_of(stack(np.int8, ATTENTION_BYTES))
    statistics = address_of(stack(np.float32, STATISTICS))
    for unit in range(begin * job.per_item, min(end * job.per_item, job.units)):
        for sums, size in ((gradient.of_keys, job.key_size), (gradient.of_values, job.value_size)):
            rows = from_key(sums, unit, ZERO, job.key_count)
            clear(job, rows.start, rows.down, job.key_count, size)
        share, matrix = divmod(unit, job.units // gradient.shares)
        for number in starts(job.blocks - share, gradient.shares):
            block = block_at(job, matrix, share + number, memory, statistics)
            _differentiate_block(job, gradient, block, unit)
    return 0
