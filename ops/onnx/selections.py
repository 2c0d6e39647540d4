"""Operators that keep as many elements as their data says."""

import math

from symbind.base import MXNetError
from symbind.graph import DType, TensorType
from symbind.graph.extents import maximum, minimum
from symbind.graph.types import FLOAT32, INT64, Array
from symbind.ops import primitives as P
from symbind.ops.counted import Counted, counted, selecting
from symbind.ops.definition import AnyType
from symbind.ops.onnx.definition import KnownInt, onnx_operator
from symbind.ops.onnx.indexing import gather
from symbind.ops.primitives import Tensor


@counted("onnx.Compress")
@onnx_operator("Compress")
def compress(x: Tensor, condition: AnyType, *, axis: int | None = None) -> Counted:
    source = x.reshape(x.size) if axis is None else x
    extent = source.shape[P.axis_index(axis or 0, source.ndim)]
    mask = condition.reshape(condition.size)[:extent]
    return selecting(mask, lambda positions: gather(source, positions, axis=axis or 0))


@counted("onnx.NonZero")
@onnx_operator("NonZero", dtypes=lambda: {"output": INT64})
def non_zero(x: AnyType) -> Counted:
    def coordinates(positions: Tensor) -> Tensor:
        if not x.ndim:
            return P.full((0, positions.size), 0, INT64)
        rows = []
        for extent in x.shape[:0:-1]:
            divisor = P.constant(maximum(extent, 1), INT64)
            rows.append(P.fmod(positions, divisor))
            positions = P.divide(positions, divisor)
        return P.stack([positions, *rows[::-1]])

    return selecting(x, coordinates)


def _compare(rows: Array, a: int, b: int) -> int:
    """-1, 0 or 1, as in a dictionary. NaN comes last, and equals itself."""
    for column in range(rows.shape[1]):
        x, y = rows[a, column], rows[b, column]
        if x < y or (x == x and y != y):
            return -1
        if y < x or (y == y and x != x):
            return 1
    return 0


def _rank_rows(rows: Array, ranks: Array, count: Array, orders: Array) -> None:
    """How many distinct rows are below each. A merge sort goes to and fro between two `orders`."""
    size, width, side = rows.shape[0], 1, 0
    for at in range(size):
        orders[0, at] = at
    while width < size:
        source, merged = orders[side], orders[1 - side]
        for start in range(0, size, 2 * width):
            middle, stop = min(start + width, size), min(start + 2 * width, size)
            left, right = start, middle
            for at in range(start, stop):
                if right == stop or (
                    left < middle and _compare(rows, source[left], source[right]) <= 0
                ):
                    merged[at] = source[left]
                    left += 1
                else:
                    merged[at] = source[right]
                    right += 1
        width, side = 2 * width, 1 - side
    count[0] = 0
    for at in range(size):
        if at == 0 or _compare(rows, orders[side, at - 1], orders[side, at]) != 0:
            count[0] += 1
        ranks[orders[side, at]] = count[0] - 1


def _unique_types(x: DType) -> dict[str, DType]:
    return {"output0": x, "output1": INT64, "output2": INT64, "output3": INT64}


@counted("onnx.Unique", findings=1)
@onnx_operator("Unique", outputs=lambda num_outputs: num_outputs, dtypes=_unique_types)
def unique(
    x: Tensor, *, axis: int | None = None, sorted: bool = True, num_outputs: int = 1
) -> Counted:
    source = x.reshape(x.size) if axis is None else x
    size, *others = (moved := P.move_axis(source, axis or 0, 0)).shape
    results = [TensorType(shape, INT64) for shape in ((size,), (1,), (2, size))]
    ranks, count, _ = P.routine(_rank_rows, [moved.reshape(size, math.prod(others))], results)

    def finish(count: int, groups: Tensor) -> list[Tensor]:
        def spread(start: int, at: Tensor, values: Tensor, combine: str) -> Tensor:
            blank = P.broadcast_to(P.constant(start, INT64), (count,))
            return P.put_along_axis(blank, at, values, 0, combine)

        firsts = spread(size, groups, P.iota(size), "minimum")
        if not sorted:
            order = P.argsort(firsts)
            firsts = P.take(firsts, order)
            groups = P.take(spread(0, order, P.iota(count), "replace"), groups)
        counts = spread(0, groups, P.full_like(groups, 1), "add")
        return [P.take(source, firsts, axis or 0), firsts, groups, counts][:num_outputs]

    return Counted(count, finish, [ranks])


def _sink(heap: Array, size: int, at: int, scores: Array) -> None:
    """Restore a heap whose top is the box of the best score, and of those the first."""
    box = heap[at]
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and _is_better(scores, heap[child + 1], heap[child]):
            child += 1
        if not _is_better(scores, heap[child], box):
            break
        heap[at] = heap[child]
        at = child
    heap[at] = box


def _is_better(scores: Array, a: int, b: int) -> bool:
    return bool(scores[a] > scores[b] or (scores[a] == scores[b] and a < b))


def _overlaps_any(box: Array, others: Array, count: int, threshold: float) -> bool:
    """`others` has a row for each coordinate. With no branch, the loop is vectorised."""
    top, left, bottom, right = box[0], box[1], box[2], box[3]
    area, found = (bottom - top) * (right - left), False
    for at in range(count):
        height = min(bottom, others[2, at]) - max(top, others[0, at])
        width = min(right, others[3, at]) - max(left, others[1, at])
        shared = height * width
        union = area + (others[2, at] - others[0, at]) * (others[3, at] - others[1, at]) - shared
        found |= (height > 0) & (width > 0) & (union > 0) & (shared / union > threshold)
    return found


def _suppress(
    boxes: Array,
    scores: Array,
    limits: Array,
    kept: Array,
    counts: Array,
    heaps: Array,
    kept_corners: Array,
) -> None:
    """Only boxes that pass the threshold enter a heap, and only those needed leave it in order."""
    for image in range(scores.shape[0]):
        corners, heap, others = boxes[image], heaps[image], kept_corners[image]
        overlap, least, takes_all = limits[image, 0], limits[image, 1], limits[image, 2] == 0
        for label in range(scores.shape[1]):
            own, survivors, size, count = scores[image, label], kept[image, label], 0, 0
            for box in range(own.shape[0]):
                heap[size] = box
                size += (own[box] > least) | takes_all
            for at in range(size // 2 - 1, -1, -1):
                _sink(heap, size, at, own)
            while size > 0 and count < survivors.shape[0]:
                best, size = heap[0], size - 1
                heap[0] = heap[size]
                _sink(heap, size, 0, own)
                if not _overlaps_any(corners[best], others, count, overlap):
                    for side in range(4):
                        others[side, count] = corners[best, side]
                    survivors[count] = best
                    count += 1
            counts[image, label] = count


def _list_survivors(kept: Array, counts: Array, rows: Array) -> None:
    row = 0
    for image in range(counts.shape[0]):
        for label in range(counts.shape[1]):
            for at in range(min(counts[image, label], rows.shape[0] - row)):
                rows[row, 0], rows[row, 1], rows[row, 2] = image, label, kept[image, label, at]
                row += 1


@counted("onnx.NonMaxSuppression", findings=2)
@onnx_operator("NonMaxSuppression", dtypes=lambda: {"output": INT64})
def non_max_suppression(
    boxes: AnyType,
    scores: AnyType,
    most: KnownInt | None = None,
    overlap: AnyType | None = None,
    least: AnyType | None = None,
    *,
    center_point_box: bool = False,
) -> Counted:
    if scores.ndim != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise MXNetError(f"boxes of shape {boxes.shape} do not fit scores of shape {scores.shape}")
    images, labels, size = scores.shape
    a, b = P.split(boxes.astype(FLOAT32), (2, 2), 2)
    corners = [a - b / 2, a + b / 2] if center_point_box else [P.minimum(a, b), P.maximum(a, b)]
    given = (overlap, least, P.constant(least is not None))
    limits = P.stack([(x or P.constant(0)).reshape().astype(FLOAT32) for x in given])
    limits = P.require(
        limits, (limits[0] >= 0) & (limits[0] <= 1), "iou_threshold must be from 0 to 1"
    )
    room = 0 if most is None else minimum(maximum(most, 0), size)
    shapes = (images, labels, room), (images, labels), (images, size)
    kept, counts, *_ = P.routine(
        _suppress,
        [P.concatenate(corners, 2), scores.astype(FLOAT32), P.broadcast_to(limits, (images, 3))],
        [*(TensorType(shape, INT64) for shape in shapes), TensorType((images, 4, room), FLOAT32)],
        batched=True,
    )

    def finish(count: int, *findings: Tensor) -> list[Tensor]:
        return P.routine(_list_survivors, findings, [TensorType((count, 3), INT64)])

    return Counted(P.reduce_sum(counts), finish, [kept, counts])
