"""Kernels that the runtime calls between programs."""

import numpy as np

from symbind.compiler.cpu.kernels.records import COPY_PIECE_BYTES
from symbind.native.intrinsics import copy_bytes, pointer


def patch(patches: int, count: int, numbers: int) -> int:
    """Each patch is a target, a source and an index: `*target = *source + numbers[index]`."""
    rows, values = pointer(patches, np.int64), pointer(numbers, np.int64)
    for at in range(0, 3 * count, 3):
        pointer(rows[at], np.int64)[0] = pointer(rows[at + 1], np.int64)[0] + values[rows[at + 2]]
    return 0


def copy_pieces(address: int, begin: int, end: int) -> int:
    """The arguments are the source, the target and the bytes."""
    words, start = pointer(address, np.int64), begin * COPY_PIECE_BYTES
    copy_bytes(words[1] + start, words[0] + start, min(end * COPY_PIECE_BYTES, words[2]) - start)
    return 0
