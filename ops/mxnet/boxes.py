"""Operators on bounding boxes."""

import math
from typing import Literal

from symbind.base import MXNetError
from symbind.graph import Shape
from symbind.graph.extents import maximum
from symbind.ops import primitives as P
from symbind.ops.definition import operator
from symbind.ops.mxnet import box_geometry as geometry
from symbind.ops.mxnet.habits import at_least_1d, type_that_counts_to
from symbind.ops.primitives import Tensor

Format = Literal["center", "corner"]


def _as_corners(boxes: Tensor, given: Format) -> Tensor:
    return geometry.corners(*geometry.halves(boxes)) if given == "center" else boxes


def _as_matrices(data: Tensor) -> Tensor:
    if data.ndim < 2:
        raise MXNetError(f"expected two or more axes, not the shape {data.shape}")
    return data.reshape(math.prod(data.shape[:-2]), *data.shape[-2:])


@operator("_contrib_box_iou")
def box_iou(lhs: Tensor, rhs: Tensor, *, format: Format = "corner") -> Tensor:
    """The intersection over union of each box of `lhs` with each of `rhs`. It has no gradient."""
    first, second = (_as_corners(P.widen(P.stop_gradient(x)), format) for x in (lhs, rhs))
    first = first.reshape(*lhs.shape[:-1], *[1] * (rhs.ndim - 1), lhs.shape[-1])
    return at_least_1d(geometry.overlaps(first, second).astype(lhs.dtype))


@operator(
    "_contrib_box_nms", "_contrib_box_non_maximum_suppression", outputs=lambda: 1, same_shape=True
)
def box_nms(
    data: Tensor,
    *,
    overlap_thresh: float = 0.5,
    valid_thresh: float = 0.0,
    topk: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = -1,
    background_id: int = -1,
    force_suppress: bool = False,
    in_format: Format = "corner",
    out_format: Format = "corner",
) -> Tensor:
    """The rows that no better box of their class overlaps, best first, and then rows of -1."""
    rows = _as_matrices(data)
    _, count, width = rows.shape
    if not (0 <= coord_start <= width - 4 and 0 <= score_index < width and id_index < width):
        raise MXNetError(f"coord_start, score_index or id_index is outside rows of {width}")
    if topk == 0:
        return data

    def is_valid(rows: Tensor) -> Tensor:
        valid = rows[..., score_index] > valid_thresh
        return valid & P.not_equal(rows[..., id_index], background_id) if id_index >= 0 else valid

    best = P.gather(rows, geometry.ranking(rows[..., score_index], is_valid(rows), topk))
    before, given, after = P.split(best, [coord_start, 4, width - coord_start - 4], -1)
    boxes = _as_corners(given, in_format)
    labels = None if force_suppress or id_index < 0 else P.trunc(best[..., id_index])
    _, survivors = geometry.suppress(boxes, labels, is_valid(best), overlap_thresh)
    if out_format != in_format:
        if out_format == "center":
            boxes = P.concatenate(geometry.centre_and_size(boxes), -1)
        best = P.concatenate([before, boxes, after], -1)
    kept = P.where(survivors[..., None] >= 0, P.gather(best, survivors), -1)
    return P.pad(kept, [(0, 0), (0, count - kept.shape[1]), (0, 0)], -1).reshape(*data.shape)


@operator("_contrib_bipartite_matching", outputs=lambda: 2)
def bipartite_matching(
    data: Tensor, *, is_ascend: bool = False, threshold: float, topk: int = -1
) -> list[Tensor]:
    """Pair rows with columns, best score first: the column of each row, and the reverse, or -1."""
    scores = _as_matrices(data)
    found = geometry.match(*((-scores, -threshold) if is_ascend else (scores, threshold)), topk)
    dtype = type_that_counts_to(maximum(*scores.shape[1:]) - 1, data.dtype)
    return [y.astype(dtype).reshape(*data.shape[:-2], y.shape[1]) for y in found]


def _encoder_shapes(samples: Shape) -> dict[str, Shape]:
    return {"matches": samples, "anchors": (*samples, 4), "means": (4,), "stds": (4,)}


@operator("_contrib_box_encode", outputs=lambda: 2, shapes=_encoder_shapes)
def box_encode(
    samples: Tensor, matches: Tensor, anchors: Tensor, refs: Tensor, means: Tensor, stds: Tensor
) -> list[Tensor]:
    """Each positive anchor's standardised offsets to its match in `refs`, and a mask of them."""
    targets = (geometry.offsets(anchors, P.gather(refs, matches)) - means) / stds
    positive = P.broadcast_to(samples[..., None] > 0.5, targets.shape)
    return [P.stop_gradient(P.where(positive, targets, 0)), positive.astype(targets.dtype)]


@operator("_contrib_box_decode")
def box_decode(
    data: Tensor,
    anchors: Tensor,
    *,
    std0: float = 1.0,
    std1: float = 1.0,
    std2: float = 1.0,
    std3: float = 1.0,
    clip: float = -1.0,
    format: Format = "center",
) -> Tensor:
    """The corners of anchors that are moved by the offsets in `data`. It has no gradient."""
    by = data * P.constant([std0, std1, std2, std3], data.dtype)
    if clip > 0:
        by = P.minimum(by, P.constant([math.inf, math.inf, clip, clip], data.dtype))
    read = geometry.halves if format == "center" else geometry.centre_and_size
    return P.stop_gradient(geometry.moved(*read(anchors), by))
