"""Takes packed filters to the points of Winograd's method."""

from collections.abc import Callable, Sequence
from typing import Any

from numba import types

from symbind.compiler.cpu.kernels.access import load_floats
from symbind.compiler.cpu.kernels.lanes import WORD, Lanes
from symbind.compiler.cpu.kernels.records import Evaluation
from symbind.compiler.cpu.kernels.transforms import both_ways, store_square, weighted_sum
from symbind.native.intrinsics import intrinsic, read


def filter_evaluator(
    lanes: int, weights: Sequence[Sequence[float]], rank: int
) -> Callable[..., int]:
    """The kernel of an `Evaluation`. Along each of `rank` axes, a point has `weights` for taps."""
    span, side = len(weights), len(weights[0])

    def line(taps: Sequence[Lanes]) -> list[Lanes]:
        return [weighted_sum(row, taps) for row in weights]

    @intrinsic
    def transform(_: Any, start: Any, stride: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
            start, stride = values

            def tap(index: int) -> Lanes:
                offset = builder.mul(stride, WORD(span**rank + index))
                return load_floats(builder, lanes, start, offset)

            rows = both_ways(line, side, tap) if rank == 2 else [line([*map(tap, range(side))])]
            store_square(rows, start, builder.mul(stride, WORD(span)), stride)

        return types.none(types.int64, types.int64), generate

    def evaluate(address: int, begin: int, end: int) -> int:
        task = read(Evaluation, address)
        for vector in range(begin * task.per_item, min(end * task.per_item, task.vectors)):
            transform(task.start + vector * lanes * 4, task.stride)
        return 0

    return evaluate
