"""Resize, one axis at a time. Where each result comes from is tabulated for each shape."""

import functools
import math
from typing import Literal, NamedTuple

import numpy as np

from symbind.base import MXNetError
from symbind.graph import DType, TensorType
from symbind.graph.extents import deferred, exact_quotient, is_symbolic
from symbind.graph.types import BOOL, FLOAT32, FLOAT64, INT64, Array
from symbind.ops import primitives as P
from symbind.ops.attributes import Ints
from symbind.ops.onnx.definition import Known, KnownInts, onnx_operator
from symbind.ops.onnx.layout import check_table_size, take_positions
from symbind.ops.primitives import Tensor
from symbind.ops.shared.arithmetic import saturate, weighted
from symbind.ops.shared.axes import with_rank
from symbind.ops.shared.rearranging import repeat
from symbind.ops.shared.resampling import USUAL_CUBIC, cubic_far, cubic_near

Mode = Literal["nearest", "linear", "cubic"]
# "legacy" is the way of opset 10: down to enlarge, and up to shrink.
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "legacy"]
Transformation = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
]

_RADIUS = {"linear": 1, "cubic": 2}
_MOST_UNROLLED_TAPS = 4
_END_TO_END = ("align_corners", "tf_crop_and_resize")


class _Stretch(NamedTuple):
    """How one axis is resized: by a `scale`, or else to just `result`. `box` is what to crop."""

    extent: int
    result: int
    scale: float | None
    transformation: Transformation
    box: tuple[float, ...]

    @property
    def length(self) -> float:
        """The result's extent before it is rounded."""
        return self.result if self.scale is None else self.extent * self.scale

    def sources(self, precision: DType) -> Array:
        """The place in the input of each element of the result."""
        places: Array = np.arange(self.result, dtype=float)
        last, transformation = self.extent - 1, self.transformation
        if transformation in _END_TO_END:
            start, end = self.box
            if self.result > 1:
                return start * last + places * (end - start) * last / (self.result - 1)
            return places + (transformation != "align_corners") * (start + end) * last / 2
        if transformation == "pytorch_half_pixel" and self.result == 1:
            return places
        places += 0 if transformation == "asymmetric" else 0.5
        sources: Array = (places * self.extent / self.length).astype(precision)
        if transformation == "half_pixel_symmetric":
            sources += self.extent / 2 * (1 - self.result / self.length)
        return (
            sources if transformation in ("asymmetric", "tf_half_pixel_for_nn") else sources - 0.5
        )


class _Filter(NamedTuple):
    """The weights of `2 * reach` neighbours, for distances that are first divided by `blur`."""

    mode: Mode
    reach: int
    blur: float
    cubic_coefficient: float
    excludes_outside: bool


def _results(
    extents: Ints, scales: Array | None, sizes: Ints | None, policy: str
) -> list[tuple[int, float | None]]:
    """Each axis's new extent, and its scale if that decides the places."""
    given: list[float] = list(sizes or ([] if scales is None else scales.ravel().tolist()))
    if len(given) != len(extents) or any(number < 0 for number in given):
        raise MXNetError(f"expected {len(extents)} positive scales or sizes, not {given}")
    if not sizes:
        pairs = zip(extents, given, strict=True)
        return [(n * int(x) if float(x).is_integer() else _scaled(n, x), x) for n, x in pairs]
    if policy == "stretch":
        return [(size, None) for size in sizes]
    ratios = [size / n for n, size in zip(extents, sizes, strict=True)]
    ratio = min(ratios) if policy == "not_larger" else max(ratios)
    return [(math.floor(n * ratio + 0.5), ratio) for n in extents]


@deferred
def _scaled(extent: int, scale: float) -> int:
    """In float32, as other runtimes do it: 10 * 0.7 must not fall short of 7."""
    check_table_size(extent * scale)
    return math.floor(np.float32(extent * scale))


def _nearest_positions(stretch: _Stretch, rounding: Rounding) -> Array:
    """Which of two pixels is the nearer is decided in float32, as in other runtimes."""
    if rounding == "legacy" and stretch.result < stretch.extent:
        rounding = "ceil"
    shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rounding, 0)
    round_ = np.ceil if rounding in ("round_prefer_floor", "ceil") else np.floor
    rounded: Array = round_(stretch.sources(FLOAT32) + shift)
    return np.clip(rounded, 0, stretch.extent - 1)


def _repeats(stretch: _Stretch, rounding: Rounding) -> int | None:
    """How often each pixel is repeated, if that is all that the nearest ones amount to."""
    count = exact_quotient(stretch.result, stretch.extent)
    if count is None or is_symbolic(count) or stretch.scale not in (None, count):
        return None
    if stretch.transformation in _END_TO_END:
        return None
    # Each pixel is treated like its neighbours, so three of them tell.
    positions = _nearest_positions(stretch._replace(extent=3, result=3 * count), rounding)
    return count if np.array_equal(positions, np.arange(3).repeat(count)) else None


def _taps(stretch: _Stretch, reach: int) -> Array:
    """They may lie outside the axis, where `take` reads the edge."""
    taps: Array = np.floor(stretch.sources(FLOAT64)) + np.arange(1 - reach, 1 + reach)[:, None]
    return taps


def _weights(stretch: _Stretch, filter_: _Filter) -> Array:
    mode, reach, blur, coefficient, excludes_outside = filter_
    taps = _taps(stretch, reach)
    distance = np.minimum(np.abs(taps - stretch.sources(FLOAT64)) / blur, _RADIUS[mode])
    weights: Array = 1 - distance
    if mode == "cubic":
        near, far = cubic_near(distance, coefficient), cubic_far(distance, coefficient)
        weights = np.where(distance <= 1, near, far)
    if excludes_outside:
        weights *= (taps >= 0) & (taps < stretch.extent)
    totals = weights.sum(axis=0)
    return weights / np.where(totals == 0, 1, totals)


def _interpolated(x: Tensor, axis: int, stretch: _Stretch, filter_: _Filter) -> Tensor:
    shape = count, _ = 2 * filter_.reach, stretch.result
    check_table_size(math.prod(shape))
    taps = P.table(_taps, (stretch, filter_.reach), TensorType(shape, INT64))
    weights = P.table(_weights, (stretch, filter_), TensorType(shape, x.dtype))
    spread = with_rank(weights, x.ndim + 1 - axis)
    if count > _MOST_UNROLLED_TAPS:
        return P.reduce_sum(weighted(P.take(x, taps, axis), spread), axis)
    terms = (weighted(take_positions(x, taps[at], axis), spread[at]) for at in range(count))
    return functools.reduce(P.add, terms)


def _is_missed(stretch: _Stretch) -> Array:
    sources = stretch.sources(FLOAT64)
    return (sources < 0) | (sources > stretch.extent - 1)


@onnx_operator("Resize")
def resize(
    x: Tensor,
    roi: Known | None = None,
    scales: Known | None = None,
    sizes: KnownInts | None = None,
    *,
    antialias: bool = False,
    axes: Ints | None = None,
    coordinate_transformation_mode: Transformation = "half_pixel",
    cubic_coeff_a: float = USUAL_CUBIC,
    exclude_outside: bool = False,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Mode = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
) -> Tensor:
    chosen = P.axis_indices(range(x.ndim) if axes is None else axes, x.ndim)
    results = _results(tuple(x.shape[a] for a in chosen), scales, sizes, keep_aspect_ratio_policy)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    boxes = (
        roi.reshape(2, -1).T.tolist() if crops and roi is not None else [[0.0, 1.0]] * len(chosen)
    )
    is_exact = mode == "nearest"
    y = x if is_exact else x.astype(np.promote_types(x.dtype, FLOAT32))
    outside, repeats = [], [1] * x.ndim
    for axis, (result, scale), box in zip(chosen, results, boxes, strict=True):
        if box == [0, 1] and (result == x.shape[axis] if scale is None else scale == 1):
            continue
        check_table_size(result)
        stretch = _Stretch(x.shape[axis], result, scale, coordinate_transformation_mode, tuple(box))
        if result == 0:
            y = P.slice_axis(y, axis, 0, 0)
        elif is_exact and (count := _repeats(stretch, nearest_mode)):
            repeats[axis] = count
        elif is_exact:
            type_ = TensorType((result,), INT64)
            y = take_positions(y, P.table(_nearest_positions, (stretch, nearest_mode), type_), axis)
        else:
            blur = max(stretch.extent / stretch.length, 1) if antialias else 1
            reach = math.ceil(_RADIUS[mode] * blur)
            y = _interpolated(
                y, axis, stretch, _Filter(mode, reach, blur, cubic_coeff_a, exclude_outside)
            )
        if crops:
            missed = P.table(_is_missed, (stretch,), TensorType((result,), BOOL))
            outside.append(with_rank(missed, x.ndim - axis))
    y = repeat(y, repeats)
    for missed in outside:
        y = P.where(missed, extrapolation_value, y)
    if is_exact or x.dtype.kind == "f":
        return y.astype(x.dtype)
    return saturate(P.rint(y), x.dtype)
