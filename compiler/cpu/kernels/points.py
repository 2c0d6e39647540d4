"""Takes packed filters to the points of Winograd's method."""

from collections.abc import Callable, Sequence
from typing import Any

from numba import types

from symbind.compiler.cpu.kernels.access import load_floats, store_adjacent
from symbind.compiler.cpu.kernels.lanes import WORD, Lanes, rolled_loop
from symbind.compiler.cpu.kernels.records import Evaluation
from symbind.compiler.cpu.kernels.transforms import weighted_sum
from symbind.native.intrinsics import intrinsic, read

_PIECE_BYTES = 2048  # of each tap, which stay in the cache for all rows of points


def filter_evaluator(
    lanes: int, weights: Sequence[Sequence[float]], rank: int
) -> Callable[..., int]:
    """The kernel of an `Evaluation`. Along each of `rank` axes, a point has `weights` for taps.

    It makes a row of points at a time. All at once would be too many streams for a cache's set.
    """
    span, side = len(weights), len(weights[0])

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        start, stride, vectors = values

        def place(matrix: int) -> Any:
            return builder.add(first, builder.mul(stride, WORD(matrix)))

        def taps(column: int) -> list[Lanes]:
            matrices = range(span**rank + column, span**rank + side**rank, side)
            return [load_floats(builder, lanes, place(matrix), None) for matrix in matrices]

        for row, down in enumerate(weights if rank == 2 else [(1.0,)]):
            with rolled_loop(builder, vectors) as at:
                first = builder.add(start, builder.mul(at, WORD(4 * lanes)))
                line = [weighted_sum(down, taps(column)) for column in range(side)]
                for point, across in enumerate(weights, row * span):
                    store_adjacent(builder, weighted_sum(across, line).value, place(point))

    @intrinsic
    def transform(_: Any, start: Any, stride: Any, vectors: Any) -> Any:
        return types.none(*[types.int64] * 3), generate

    def evaluate(address: int, begin: int, end: int) -> int:
        task, piece = read(Evaluation, address), _PIECE_BYTES // (4 * lanes)
        stop = min(end * task.per_item, task.vectors)
        for vector in range(begin * task.per_item, stop, piece):
            transform(task.start + vector * lanes * 4, task.stride, min(piece, stop - vector))
        return 0

    return evaluate
