"""What detection operators share: the geometry of boxes, suppression and greedy matching.

A box lies along the last axis, as corners (left, top, right, bottom) unless it is called centred.
"""

from collections.abc import Sequence

from symbind.base import MXNetError
from symbind.graph import TensorType
from symbind.graph.extents import minimum
from symbind.graph.types import BOOL, INT32, INT64, Array
from symbind.ops import primitives as P
from symbind.ops.primitives import Tensor


def halves(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """The two corners, or of a centred box the centre and the size."""
    if boxes.shape[-1:] != (4,):
        raise MXNetError(f"expected boxes of 4 numbers along the last axis, not {boxes.shape}")
    return boxes[..., :2], boxes[..., 2:]


def centre_and_size(boxes: Tensor) -> tuple[Tensor, Tensor]:
    low, high = halves(boxes)
    return (low + high) * 0.5, high - low


def corners(centre: Tensor, size: Tensor) -> Tensor:
    return P.concatenate([centre - size * 0.5, centre + size * 0.5], -1)


def offsets(anchors: Tensor, boxes: Tensor) -> Tensor:
    """What a detector should predict: shifts in units of the anchor, and logarithms of scales."""
    (origin, unit), (centre, size) = centre_and_size(anchors), centre_and_size(boxes)
    return P.concatenate([(centre - origin) / unit, P.log(size / unit)], -1)


def moved(origin: Tensor, unit: Tensor, by: Tensor) -> Tensor:
    """The inverse of `offsets`, for anchors of centre `origin` and size `unit`."""
    shift, log_scale = halves(by)
    return corners(origin + shift * unit, P.exp(log_scale) * unit)


def overlaps(first: Tensor, second: Tensor) -> Tensor:
    """Intersection over union, for boxes that broadcast together."""

    def area(box: Sequence[Tensor]) -> Tensor:
        return P.relu(box[2] - box[0]) * P.relu(box[3] - box[1])

    a, b = ([half[..., axis] for half in halves(x) for axis in (0, 1)] for x in (first, second))
    shared = area([*map(P.maximum, a[:2], b[:2]), *map(P.minimum, a[2:], b[2:])])
    return shared / P.where(shared > 0, area(a) + area(b) - shared, 1)


def _is_worse(scores: Array, first: int, second: int) -> bool:
    return bool(
        scores[first] < scores[second] or (scores[first] == scores[second] and first > second)
    )


def _sift(scores: Array, heap: Array, size: int, at: int, index: int) -> None:
    """Put `index` at or below the place `at` of a heap whose root has the worst score."""
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and _is_worse(scores, heap[child + 1], heap[child]):
            child += 1
        if not _is_worse(scores, heap[child], index):
            break
        heap[at], at = heap[child], child
    heap[at] = index


def _rank(all_scores: Array, valid: Array, order: Array) -> None:
    """A heap selects and sorts, since of a detector's million boxes only a few are valid."""
    for image in range(order.shape[0]):
        scores, heap, size = all_scores[image], order[image], 0
        unread = 0
        while unread < scores.shape[0] and size < heap.shape[0]:
            if valid[image, unread]:
                heap[size], size = unread, size + 1
            unread += 1
        for at in range(size // 2 - 1, -1, -1):
            _sift(scores, heap, size, at, heap[at])
        for index in range(unread, scores.shape[0]):
            if valid[image, index] and _is_worse(scores, heap[0], index):
                _sift(scores, heap, size, 0, index)
        for last in range(size - 1, 0, -1):
            displaced, heap[last] = heap[last], heap[0]
            _sift(scores, heap, last, 0, displaced)
        for index in range(unread):
            if size < heap.shape[0] and not valid[image, index]:
                heap[size], size = index, size + 1


def ranking(scores: Tensor, valid: Tensor, limit: int) -> Tensor:
    """The indices of the best `limit` scores of each row, or of all. Valid ones come first."""
    images, count = scores.shape
    result = TensorType((images, minimum(limit, count) if limit > 0 else count), INT64)
    return P.routine(_rank, [scores, valid], [result], batched=True)[0]


def _suppress(
    boxes: Array,
    valid: Array,
    survives: Array,
    survivors: Array,
    kept: Array,
    threshold: float,
    pixel: int,
) -> None:
    """Each box meets only the survivors so far, whose copies lie side by side in `kept`."""
    for image in range(boxes.shape[0]):
        seen = kept[image]
        count = 0
        for at in range(boxes.shape[1]):
            survives[image, at] = False
            if not valid[image, at] or count == survivors.shape[1]:
                continue
            box = boxes[image, at]
            left, top, right, bottom, label = box[0], box[1], box[2], box[3], box[4]
            area = max(right - left + pixel, 0) * max(bottom - top + pixel, 0)
            is_covered = False
            for other in range(count):
                if seen[4, other] != label:
                    continue
                width = min(right, seen[2, other]) - max(left, seen[0, other]) + pixel
                height = min(bottom, seen[3, other]) - max(top, seen[1, other]) + pixel
                shared = max(width, 0) * max(height, 0)
                if shared > threshold * (area + seen[5, other] - shared):
                    is_covered = True
                    break
            if not is_covered:
                for field in range(5):
                    seen[field, count] = box[field]
                seen[5, count] = area
                survives[image, at] = True
                survivors[image, count] = at
                count += 1
        for rest in range(count, survivors.shape[1]):
            survivors[image, rest] = -1


def suppress(
    boxes: Tensor,
    labels: Tensor | None,
    valid: Tensor,
    threshold: float,
    limit: int | None = None,
    pixel: int = 0,
) -> tuple[Tensor, Tensor]:
    """Drop each box that an earlier survivor of its label overlaps by more than `threshold`.

    `boxes` is (images, count, 4), and `pixel` is added to their sides. The results are a mask of
    at most `limit` survivors, and their indices followed by -1s.
    """
    images, count, _ = boxes.shape
    limit = count if limit is None else minimum(limit, count)
    labels = P.full(valid.shape, 0, boxes.dtype) if labels is None else labels
    results = [
        TensorType(valid.shape, BOOL),
        TensorType((images, limit), INT32),
        TensorType((images, 6, limit), boxes.dtype),
    ]
    inputs = [P.concatenate([boxes, labels[..., None]], -1), valid]
    scalars = [float(threshold), pixel]
    survives, survivors, _ = P.routine(_suppress, inputs, results, scalars, batched=True)
    return survives, survivors


def _match(
    scores: Array, by_row: Array, by_column: Array, best: Array, threshold: float, limit: int
) -> None:
    """`best` keeps each row's best free column, and is searched again only once that is taken."""
    rows, columns = scores.shape[1], scores.shape[2]
    for image in range(scores.shape[0]):
        table, favourite = scores[image], best[image]
        for column in range(columns):
            by_column[image, column] = -1
        for row in range(rows):
            by_row[image, row] = -1
            favourite[row] = 0
        for step in range(limit):
            winner, top = -1, threshold
            for row in range(rows):
                if by_row[image, row] >= 0 or favourite[row] < 0:
                    continue
                if step == 0 or by_column[image, favourite[row]] >= 0:
                    favourite[row], score = -1, threshold
                    for column in range(columns):
                        if table[row, column] > score and by_column[image, column] < 0:
                            favourite[row], score = column, table[row, column]
                if favourite[row] >= 0 and table[row, favourite[row]] > top:
                    winner, top = row, table[row, favourite[row]]
            if winner < 0:
                break
            by_row[image, winner] = favourite[winner]
            by_column[image, favourite[winner]] = winner


def match(scores: Tensor, threshold: float, limit: int = 0) -> tuple[Tensor, Tensor]:
    """Pair the rows and columns of each matrix, best score first, while it is above `threshold`.

    The results are the column of each row, and the row of each column, or -1.
    """
    images, rows, columns = scores.shape
    results = [TensorType((images, count), INT32) for count in (rows, columns, rows)]
    scalars = [
        float(P.widen(scores).dtype.type(threshold)),
        minimum(minimum(rows, columns), limit if limit > 0 else rows),
    ]
    by_row, by_column, _ = P.routine(_match, [scores], results, scalars, batched=True)
    return by_row, by_column
