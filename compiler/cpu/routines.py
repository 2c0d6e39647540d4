"""The primitives that `cpu` runs as plain compiled loops."""

import math
from collections.abc import Callable, Sequence

from symbind.compiler.computation import Computation
from symbind.graph import DType, TensorType
from symbind.graph.extents import is_symbolic, minimum
from symbind.graph.types import FLOAT32, FLOAT64, INT64, Array
from symbind.ops import primitives as P
from symbind.ops.primitives import Node, Primitive, Tensor

COMBINES = ("replace", "add", "multiply", "maximum", "minimum")
_LONGEST_KEPT_COUNT = 2**14


def use_routines(computation: Computation) -> Computation:
    """Replace scatter, cumsum, argsort and long counts."""

    def restate(node: Node) -> Sequence[Tensor] | None:
        return _RESTATEMENTS[node.primitive](node.outputs[0], *node.inputs, **node.attrs)

    return computation.rewrite(restate, only=_RESTATEMENTS)


def count_up(result: Array) -> None:
    for i in range(result.shape[0]):
        result[i] = i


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


def add_rows(
    x: Array, indices: Array, updates: Array, result: Array, slots: Array, totals: Array
) -> None:
    """Each row that is added to gets a slot among the wider `totals`, and is rounded once."""
    for b in range(x.shape[0]):
        for row in range(x.shape[1]):
            slots[b, row] = -1
        taken = 0
        for i in range(indices.shape[1]):
            row = min(max(indices[b, i], 0), x.shape[1] - 1)
            if slots[b, row] < 0:
                slots[b, row] = taken
                for j in range(x.shape[2]):
                    totals[b, taken, j] = x[b, row, j]
                taken += 1
            slot = slots[b, row]
            for j in range(x.shape[2]):
                totals[b, slot, j] += updates[b, i, j]
        for row in range(x.shape[1]):
            slot = slots[b, row]
            if slot < 0:
                for j in range(x.shape[2]):
                    result[b, row, j] = x[b, row, j]
            else:
                for j in range(x.shape[2]):
                    result[b, row, j] = totals[b, slot, j]


def running_sum(x: Array, result: Array, totals: Array) -> None:
    for b in range(x.shape[0]):
        for j in range(x.shape[2]):
            totals[b, j] = result[b, 0, j] = x[b, 0, j]
        for i in range(1, x.shape[1]):
            for j in range(x.shape[2]):
                totals[b, j] += x[b, i, j]
                result[b, i, j] = totals[b, j]


def _sorts_before(key: float, other: float) -> bool:
    return key < other or (other != other and key == key)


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
                        take_right = _sorts_before(z, a)
                    order[b, i] = spare[b, right if take_right else left]
                    left, right = (left, right + 1) if take_right else (left + 1, right)
                start = stop
            run *= 2


def _ranks_before(keys: Array, first: int, second: int) -> bool:
    if first < second:
        return not _sorts_before(keys[second], keys[first])
    return _sorts_before(keys[first], keys[second])


def _sift(keys: Array, heap: Array, size: int, at: int, index: int) -> None:
    """Put `index` at or below the place `at` of a heap whose root ranks last."""
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and _ranks_before(keys, heap[child], heap[child + 1]):
            child += 1
        if not _ranks_before(keys, index, heap[child]):
            break
        heap[at], at = heap[child], child
    heap[at] = index


def select_least(keys: Array, order: Array) -> None:
    """A heap holds the least so far. Most keys meet only its root."""
    count = order.shape[1]
    for b in range(keys.shape[0]):
        line, heap = keys[b], order[b]
        for at in range(count - 1, -1, -1):
            _sift(line, heap, count, at, at)
        bound = line[heap[0]]
        for index in range(count, line.shape[0]):
            if not line[index] >= bound and _sorts_before(line[index], bound):
                _sift(line, heap, count, 0, index)
                bound = line[heap[0]]
        for last in range(count - 1, 0, -1):
            displaced, heap[last] = heap[last], heap[0]
            _sift(line, heap, last, 0, displaced)


def _iota(y: Tensor, count: int, dtype: DType) -> Sequence[Tensor] | None:
    """A short one is a constant. A long one would stay in memory for as long as its program."""
    if not is_symbolic(count) and count <= _LONGEST_KEPT_COUNT:
        return None
    return [P.routine(count_up, [], [TensorType(y.shape, INT64)])[0].astype(dtype)]


def _scatter(y: Tensor, *inputs: Tensor, combine: str) -> Sequence[Tensor]:
    if combine != "add" or y.dtype != FLOAT32:
        return P.routine(scatter_rows, inputs, [y.type], [COMBINES.index(combine)], batched=True)
    (batch, rows, width), count = y.shape, inputs[1].shape[1]
    slots = TensorType((batch, rows), INT64)
    totals = TensorType((batch, minimum(rows, count), width), FLOAT64)
    return P.routine(add_rows, inputs, [y.type, slots, totals], batched=True)[:1]


def _cumsum(y: Tensor, x: Tensor, axis: int) -> Sequence[Tensor]:
    rows = x.reshape(math.prod(x.shape[:axis]), x.shape[axis], -1)
    totals = TensorType(rows.shape[::2], FLOAT64 if x.dtype.kind == "f" else x.dtype)
    return [P.routine(running_sum, [rows], [rows.type, totals], batched=True)[0].reshape(*y.shape)]


def _argsort(y: Tensor, x: Tensor, count: int | None) -> Sequence[Tensor]:
    keys, order = x.reshape(-1, x.shape[-1]), y.reshape(-1, y.shape[-1]).type
    function, results = (merge_sort, [order] * 2) if count is None else (select_least, [order])
    return [P.routine(function, [keys], results, batched=True)[0].reshape(*y.shape)]


_RESTATEMENTS: dict[Primitive, Callable[..., Sequence[Tensor] | None]] = {
    P.IOTA: _iota,
    P.SCATTER: _scatter,
    P.CUMSUM: _cumsum,
    P.ARGSORT: _argsort,
}
