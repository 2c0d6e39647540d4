"""The kernels at both ends of a loop's body. Each returns whether the engine is to jump."""

import numpy as np

from symbind.compiler.cpu.kernels.records import Stepping
from symbind.native.intrinsics import pointer, read


def turn(address: int, begin: int, end: int) -> int:
    """Before the body: go to its end. After it: go back, on the next rows, if a step is left."""
    loop = read(Stepping, address)
    taken = pointer(loop.taken, np.int64)
    if loop.is_entry:
        taken[0] = -1
        return 1
    taken[0] += 1
    count = min(pointer(loop.wanted, np.int64)[0], loop.steps)
    if taken[0] >= count or (loop.running and not pointer(loop.running, np.int8)[0]):
        return 0
    step = count - 1 - taken[0] if loop.reverse else taken[0]
    pointer(loop.step, np.int64)[0] = step
    moves = pointer(loop.moves, np.int64)
    for at in range(1, 3 * moves[0], 3):
        pointer(moves[at], np.int64)[0] = moves[at + 1] + step * moves[at + 2]
    return 1
