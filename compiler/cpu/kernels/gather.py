"""Copies the rows of a table that indices choose. All three arrays may have any strides."""

from collections.abc import Callable
from typing import Any

import numpy as np

from symbind.compiler.cpu.kernels.records import Gather, Walk
from symbind.compiler.cpu.kernels.tiles import prefetch
from symbind.native.intrinsics import copy_bytes, helper, pointer, read

_ROWS_AHEAD, _FETCHED_BYTES = 4, 256  # The processor foresees the rest of a longer row.


@helper
def _chosen(task: Any, index: int) -> int:
    """The offset of the row that the index at this address names."""
    return int(min(max(pointer(index, np.int64)[0], 0), task.rows - 1) * task.row_stride)


def gatherer(item_bytes: int) -> Callable[..., int]:
    """The kernel of `Gather`."""
    item = np.dtype(f"u{item_bytes}").type

    def gather(address: int, begin: int, end: int) -> int:
        task = read(Gather, address)
        table, indices = read(Walk, task.table), read(Walk, task.indices)
        result, line_bytes = read(Walk, task.result), task.length * item_bytes
        is_whole_row = not indices.inner and table.inner == result.inner == item_bytes
        outer, middle = divmod(begin * task.per_item, task.middle)
        for _ in range(begin * task.per_item, min(end * task.per_item, task.lines)):
            source = table.start + outer * table.outer + middle * table.middle
            index = indices.start + outer * indices.outer + middle * indices.middle
            target = result.start + outer * result.outer + middle * result.middle
            if is_whole_row:
                ahead = min(_ROWS_AHEAD, task.middle - 1 - middle)
                later = source + _chosen(task, index + ahead * indices.middle)
                for offset in range(0, min(line_bytes, _FETCHED_BYTES), 64):
                    prefetch(later + offset)
                copy_bytes(target, source + _chosen(task, index), line_bytes)
            else:
                for at in range(task.length):
                    place = source + at * table.inner + _chosen(task, index + at * indices.inner)
                    pointer(target + at * result.inner, item)[0] = pointer(place, item)[0]
            middle += 1
            if middle == task.middle:
                outer, middle = outer + 1, 0
        return 0

    return gather
