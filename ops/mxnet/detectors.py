"""The anchors, targets and detections of SSD, and the proposals of Faster R-CNN.

None of them has a gradient.
"""

import math

from symbind.base import MXNetError
from symbind.graph import PartialShape, Shape
from symbind.graph.types import FLOAT64, INT32, INT64
from symbind.ops import primitives as P
from symbind.ops.attributes import Floats
from symbind.ops.definition import operator
from symbind.ops.mxnet import box_geometry as geometry
from symbind.ops.mxnet.habits import type_that_counts_to
from symbind.ops.primitives import Tensor

_VARIANCES = (0.1, 0.1, 0.2, 0.2)


def _require_lengths(count: int, **attributes: Floats) -> None:
    for name, values in attributes.items():
        if len(values) != count:
            raise MXNetError(f"{name} must have {count} values, not {len(values)}")


def _require_positive(**attributes: Floats) -> None:
    for name, values in attributes.items():
        if not values or not all(0 < value < math.inf for value in values):
            raise MXNetError(f"{name} must be one or more positive numbers, not {values}")


def _cells(data: Tensor) -> Tensor:
    """The column and row of each cell of a feature map, as (cells, 1, 2)."""
    if data.ndim != 4:
        raise MXNetError(f"expected (batch, channels, height, width), not {data.shape}")
    height, width = data.shape[2:]
    places = P.iota(width), P.iota(height)[:, None]
    grid = P.stack([P.broadcast_to(x, (height, width)) for x in places], -1)
    return grid.reshape(height * width, 1, 2).astype(P.widen(data).dtype)


def _fixed(*tensors: Tensor) -> list[Tensor]:
    return [P.widen(P.stop_gradient(x)) for x in tensors]


@operator("_contrib_MultiBoxPrior")
def multibox_prior(
    data: Tensor,
    *,
    sizes: Floats = (1.0,),
    ratios: Floats = (1.0,),
    clip: bool = False,
    steps: Floats = (-1.0, -1.0),
    offsets: Floats = (0.5, 0.5),
) -> Tensor:
    """Anchors around each cell: every size at the first ratio, then the first at other ratios."""
    _require_lengths(2, steps=steps, offsets=offsets)
    _require_positive(sizes=sizes, ratios=ratios)
    cells = _cells(data)
    height, width = data.shape[2:]
    step = P.constant(steps[::-1]) if min(steps) > 0 else 1 / P.constant((width, height), FLOAT64)
    centres = (cells + P.constant(offsets[::-1], cells.dtype)) * step.astype(cells.dtype)
    kinds = [(size, ratios[0]) for size in sizes] + [(sizes[0], ratio) for ratio in ratios[1:]]
    sides = P.constant([(size * ratio**0.5, size / ratio**0.5) for size, ratio in kinds])
    sides = sides * P.constant((height, 1), FLOAT64) / P.constant((width, 1), FLOAT64)
    anchors = geometry.corners(centres, sides.astype(cells.dtype)).reshape(1, -1, 4)
    return (P.clip(anchors, 0, 1) if clip else anchors).astype(data.dtype)


def _target_shapes(anchor: Shape, cls_pred: Shape) -> dict[str, PartialShape]:
    return {
        "anchor": (1, None, 4),
        "label": (cls_pred[0], None, None),
        "cls_pred": (None, None, anchor[1]),
    }


def _hardest(cls_pred: Tensor, candidates: Tensor, count: Tensor) -> Tensor:
    """A mask of the `count` candidates of each image that look least like background."""
    order = geometry.ranking(-P.softmax(cls_pred, 1)[:, 0], candidates, limit=0)
    is_early = P.iota(order.shape[1]) < count
    return P.put_along_axis(candidates, order, is_early, 1, "replace") & candidates


@operator(
    "_contrib_MultiBoxTarget",
    outputs=lambda: ["loc_target", "loc_mask", "cls_target"],
    shapes=_target_shapes,
)
def multibox_target(
    anchor: Tensor,
    label: Tensor,
    cls_pred: Tensor,
    *,
    overlap_threshold: float = 0.5,
    ignore_label: float = -1.0,
    negative_mining_ratio: float = -1.0,
    negative_mining_thresh: float = 0.5,
    minimum_negative_samples: int = 0,
    variances: Floats = _VARIANCES,
) -> list[Tensor]:
    """The offsets, their mask and the class that each anchor should predict; 0 is background.

    Each row of `label` is a class and a box. The first class of -1 ends an image's objects.
    """
    _require_lengths(4, variances=variances)
    dtype, images = anchor.dtype, label.shape[0]
    anchor, label, cls_pred = _fixed(anchor, label, cls_pred)
    present = P.equal(P.cumsum(P.equal(label[..., :1], -1).astype(INT32), 1), 0)
    overlaps = P.where(present, geometry.overlaps(label[:, :, None, 1:5], anchor), -1)
    _, claimed_by = geometry.match(overlaps, 1e-6)
    closeness = P.reduce_max(overlaps, 1)
    positive = claimed_by >= 0
    objects = P.gather(label, P.where(positive, claimed_by.astype(INT64), P.argmax(overlaps, 1)))
    if overlap_threshold > 0:
        positive |= closeness > overlap_threshold

    negative = ~positive & present[:, 0]
    if negative_mining_ratio > 0:
        wanted = (
            P.reduce_sum(positive.astype(label.dtype), 1, keepdims=True) * negative_mining_ratio
        )
        count = P.maximum(wanted.astype(INT64), minimum_negative_samples)
        negative = _hardest(cls_pred, negative & (closeness < negative_mining_thresh), count)
    others = P.where(negative, 0, P.constant(ignore_label, label.dtype))
    classes = P.where(positive, objects[..., 0] + 1, others)

    offsets = geometry.offsets(anchor, objects[..., 1:5]) / P.constant(variances, label.dtype)
    mask = P.broadcast_to(positive[..., None], offsets.shape)
    return [y.astype(dtype).reshape(images, -1) for y in (P.where(mask, offsets, 0), mask, classes)]


def _detection_shapes(cls_prob: Shape) -> dict[str, Shape]:
    if len(cls_prob) != 3:
        raise MXNetError(f"expected cls_prob of (batch, classes, anchors), not {cls_prob}")
    images, _, anchors = cls_prob
    return {"loc_pred": (images, anchors * 4), "anchor": (1, anchors, 4)}


@operator("_contrib_MultiBoxDetection", shapes=_detection_shapes)
def multibox_detection(
    cls_prob: Tensor,
    loc_pred: Tensor,
    anchor: Tensor,
    *,
    clip: bool = True,
    threshold: float = 0.01,
    background_id: int = 0,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: Floats = _VARIANCES,
    nms_topk: int = -1,
) -> Tensor:
    """Rows of class, score and box, best first. A suppressed or unused row has the class -1."""
    _require_lengths(4, variances=variances)
    if background_id != 0:
        raise MXNetError(f"background_id={background_id} is not supported: it must be class 0")
    images, kinds, count = cls_prob.shape
    dtype = type_that_counts_to(kinds - 2, cls_prob.dtype)
    cls_prob, loc_pred, anchor = _fixed(cls_prob, loc_pred, anchor)
    by = loc_pred.reshape(images, count, 4) * P.constant(variances, loc_pred.dtype)
    boxes = geometry.moved(*geometry.centre_and_size(anchor), by)
    scores, classes = P.reduce_max(cls_prob[:, 1:], 1), P.argmax(cls_prob[:, 1:], 1)
    fields = [classes.astype(scores.dtype)[..., None], scores[..., None]]
    rows = P.concatenate([*fields, P.clip(boxes, 0, 1) if clip else boxes], -1)

    suppresses = 0 < nms_threshold <= 1
    keys = scores if suppresses or nms_topk > 0 else P.full_like(scores, 0)
    rows = P.gather(rows, geometry.ranking(keys, scores >= threshold, limit=0))
    valid = rows[..., 1] >= threshold
    kept = valid & (P.iota(count) < nms_topk) if nms_topk > 0 else valid
    if suppresses:
        labels = None if force_suppress else rows[..., 0]
        # Here an overlap that only equals the threshold suppresses too.
        kept, _ = geometry.suppress(rows[..., 2:], labels, kept, nms_threshold * (1 - 1e-7))
    rows = P.where(kept[..., None] | (P.iota(6) > 0), rows, -1)
    return P.where(valid[..., None], rows, -1).astype(dtype)


def _anchor_sides(stride: int, scales: Floats, ratios: Floats) -> list[tuple[float, float]]:
    """Widths and heights, rounded to whole pixels before they are scaled."""
    widths = [math.floor(math.floor(stride * stride / ratio) ** 0.5 + 0.5) for ratio in ratios]
    return [
        (width * scale, math.floor(width * ratio + 0.5) * scale)
        for width, ratio in zip(widths, ratios, strict=True)
        for scale in scales
    ]


def _proposal_shapes(cls_prob: Shape, scales: Floats, ratios: Floats) -> dict[str, Shape]:
    if len(cls_prob) != 4:
        raise MXNetError(f"expected cls_prob of (batch, channels, height, width), not {cls_prob}")
    images, _, height, width = cls_prob
    kinds = len(scales) * len(ratios)
    return {
        "cls_prob": (images, 2 * kinds, height, width),
        "bbox_pred": (images, 4 * kinds, height, width),
        "im_info": (images, 3),
    }


def _proposal_outputs(output_score: bool) -> list[str]:
    return ["output", "score"][: 1 + output_score]


@operator("_contrib_Proposal", outputs=_proposal_outputs, shapes=_proposal_shapes)
@operator("_contrib_MultiProposal", outputs=_proposal_outputs, shapes=_proposal_shapes)
def proposal(
    cls_prob: Tensor,
    bbox_pred: Tensor,
    im_info: Tensor,
    *,
    rpn_pre_nms_top_n: int = 6000,
    rpn_post_nms_top_n: int = 300,
    threshold: float = 0.7,
    rpn_min_size: int = 16,
    scales: Floats = (4.0, 8.0, 16.0, 32.0),
    ratios: Floats = (0.5, 1.0, 2.0),
    feature_stride: int = 16,
    output_score: bool = False,
    iou_loss: bool = False,
) -> list[Tensor]:
    """Rows of an image's index and a box, `rpn_post_nms_top_n` for each; too few are repeated.

    `im_info` holds each image's height, width and scale. Boxes include their last pixel.
    """
    _require_positive(scales=scales, ratios=ratios, feature_stride=(feature_stride,))
    _require_positive(rpn_post_nms_top_n=(rpn_post_nms_top_n,))
    images = cls_prob.shape[0]
    dtype = type_that_counts_to(images - 1, cls_prob.dtype)
    cls_prob, bbox_pred, im_info = _fixed(cls_prob, bbox_pred, im_info)
    cells = _cells(cls_prob)
    sides = P.constant(_anchor_sides(feature_stride, scales, ratios), cells.dtype)
    kinds = sides.shape[0]
    centres = cells * feature_stride + (feature_stride - 1) / 2
    by = P.move_axis(bbox_pred, 1, -1).reshape(images, -1, kinds, 4)
    boxes = (
        geometry.corners(centres, sides) + by if iou_loss else geometry.moved(centres, sides, by)
    )

    extent = im_info[:, None, None, 1::-1]
    low, high = geometry.halves(boxes)
    low, high = (P.maximum(P.minimum(x, extent - 1), 0) for x in (low + 0.5, high - 0.5))
    least = im_info[:, None, None, 2:] * rpn_min_size
    is_small = P.reduce_max(high - low + 1 < least, -1, keepdims=True)
    is_padding = P.reduce_max(cells >= P.trunc(extent / feature_stride), -1, keepdims=True)
    margin = P.where(is_small, least / 2, 0)
    scores = P.move_axis(cls_prob[:, kinds:], 1, -1).reshape(images, -1, kinds, 1)
    fields = [low - margin, high + margin, P.where(is_small | is_padding, -1, scores)]
    rows = P.concatenate(fields, -1).reshape(images, -1, 5)

    rows = P.gather(
        rows, geometry.ranking(rows[..., 4], ~P.is_nan(rows[..., 4]), rpn_pre_nms_top_n)
    )
    everything = P.full(rows.shape[:2], True, bool)
    _, kept = geometry.suppress(rows[..., :4], None, everything, threshold, rpn_post_nms_top_n, 1)
    found = P.reduce_sum((kept >= 0).astype(INT64), 1, keepdims=True)
    rows = P.gather(rows, P.take_along_axis(kept, P.fmod(P.iota(rpn_post_nms_top_n), found), 1))
    image = P.broadcast_to(P.iota(images, rows.dtype)[:, None, None], (*rows.shape[:2], 1))
    outputs = P.concatenate([image, rows[..., :4]], -1).reshape(-1, 5), rows[..., 4].reshape(-1, 1)
    return [y.astype(dtype) for y in outputs[: 1 + output_score]]
