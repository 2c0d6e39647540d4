"""The task that takes a tiled convolution's packed filters to the points."""

from symbind.compiler.cpu.kernels.records import Evaluation
from symbind.compiler.cpu.tasks import Kernel, Task, nanoseconds, share_out
from symbind.compiler.passes.lines import PAIRS
from symbind.compiler.passes.points import evaluation
from symbind.compiler.passes.tilings import Tiling
from symbind.compiler.passes.winograd import POINT_PAIRS
from symbind.compiler.schedule.buffers import View

_ELEMENT_COST = 0.1  # nanoseconds


def evaluation_task(packed: View, tiling: Tiling, layers: tuple[str, ...], lanes: int) -> Task:
    """`packed` has a row for each point, and then those of the taps, which are filled already."""
    (rows, size), rank = packed.shape, tiling.window.rank
    if rank == 1:
        weights = evaluation(PAIRS, rows - tiling.points)
    else:
        weights = evaluation(POINT_PAIRS[tiling.span], tiling.taps())
    table = tuple(map(tuple, weights.tolist()))
    cost = nanoseconds(packed.size, _ELEMENT_COST)
    per_item, items = share_out(size // lanes, cost)
    return Task(
        wording=("spread filters ", (tiling.points, size)),
        layers=layers,
        kernel=Kernel.specialised("points", "filter_evaluator", lanes, table, rank),
        arguments=Evaluation(packed, packed.byte_strides[0], size // lanes, per_item),
        reads=[packed.buffer],
        writes=[packed.buffer],
        items=items,
        cost=cost,
    )
