"""Writes the extents of a shape, or the addresses of a call, into linked arguments."""

import numpy as np

from symbind.native.intrinsics import pointer


def patch(patches: int, count: int, numbers: int) -> int:
    """Each patch is a target, a source and an index: `*target = *source + numbers[index]`."""
    rows, values = pointer(patches, np.int64), pointer(numbers, np.int64)
    for at in range(0, 3 * count, 3):
        pointer(rows[at], np.int64)[0] = pointer(rows[at + 1], np.int64)[0] + values[rows[at + 2]]
    return 0
