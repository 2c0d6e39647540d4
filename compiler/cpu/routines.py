"""The primitives that `cpu` runs as plain compiled loops."""

import math
from collections.abc import Callable, Sequence

from symbind.compiler.computation import Computation
from symbind.graph.types import Array
from symbind.ops import primitives as P
from symbind.ops.primitives import Node, Primitive, Tensor

COMBINES = ("replace", "add", "multiply", "maximum", "minimum")


def use_routines(computation: Computation) -> Computation:
    """Replace gather, scatter, cumsum and argsort."""

    def restate(node: Node) -> Sequence[Tensor]:
        return _RESTATEMENTS[node.primitive](node.outputs[0], *node.inputs, **node.attrs)

    return computation.rewrite(restate, only=_RESTATEMENTS)


def gather_rows(x: Array, indices: Array, result: Array) -> None:
    for b in range(indices.shape[0]):
        for i in range(indices.shape[1]):
            row = min(max(indices[b, i], 0), x.shape[1] - 1)
            for j in range(x.shape[2]):
                result[b, i, j] = x[b, row, j]


def scatter_rows(x: Array, indices: Array, updates: Array, result: Array, combine: int) -> None:
    for b in range(x.shape[0]):
        for row in range(x.shape[1]):
            for j in range(x.shape[2]):
                result[b, row, j] = x[b, row, j]
        for i in range(indices.shape[1]):
            row = min(max(indices[b, i], 0), x.shape[1] - 1)
            for j in range(x.shape[2]):
                old, new = result[b, row, j], updates[b, i, j]
                if combine == 1:
                    result[b, row, j] = old + new
                elif combine == 2:
                    result[b, row, j] = old * new
                elif combine == 0 or new != new or (new > old if combine == 3 else new < old):
                    result[b, row, j] = new


def running_sum(x: Array, result: Array) -> None:
    for b in range(x.shape[0]):
        for j in range(x.shape[2]):
            result[b, 0, j] = x[b, 0, j]
        for i in range(1, x.shape[1]):
            for j in range(x.shape[2]):
                result[b, i, j] = result[b, i - 1, j] + x[b, i, j]


def merge_sort(keys: Array, order: Array, spare: Array) -> None:
    count = keys.shape[1]
    for b in range(keys.shape[0]):
        for i in range(count):
            order[b, i] = i
        run = 1
        while run < count:
            for i in range(count):
                spare[b, i] = order[b, i]
            start = 0
            while start < count:
                middle, stop = min(start + run, count), min(start + 2 * run, count)
                left, right = start, middle
                for i in range(start, stop):
                    take_right = left == middle
                    if left < middle and right < stop:
                        a, z = keys[b, spare[b, left]], keys[b, spare[b, right]]
                        take_right = z < a or (a != a and z == z)
                    order[b, i] = spare[b, right if take_right else left]
                    left, right = (left, right + 1) if take_right else (left + 1, right)
                start = stop
            run *= 2


def _gather(y: Tensor, x: Tensor, indices: Tensor) -> Sequence[Tensor]:
    return P.routine(gather_rows, [x, indices], [y.type], batched=True, only_moves=True)


def _scatter(y: Tensor, *inputs: Tensor, combine: str) -> Sequence[Tensor]:
    return P.routine(scatter_rows, inputs, [y.type], [COMBINES.index(combine)], batched=True)


def _cumsum(y: Tensor, x: Tensor, axis: int) -> Sequence[Tensor]:
    rows = x.reshape(math.prod(x.shape[:axis]), x.shape[axis], -1)
    return [P.routine(running_sum, [rows], [rows.type], batched=True)[0].reshape(*y.shape)]


def _argsort(y: Tensor, x: Tensor) -> Sequence[Tensor]:
    order = y.reshape(-1, y.shape[-1]).type
    sorted_rows = P.routine(merge_sort, [x.reshape(*order.shape)], [order, order], batched=True)
    return [sorted_rows[0].reshape(*y.shape)]


_RESTATEMENTS: dict[Primitive, Callable[..., Sequence[Tensor]]] = {
    P.GATHER: _gather,
    P.SCATTER: _scatter,
    P.CUMSUM: _cumsum,
    P.ARGSORT: _argsort,
}
