"""Resizing and sampling at computed places. Both interpolate one axis at a time."""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from symbind.base import MXNetError
from symbind.graph import DType
from symbind.graph.types import FLOAT32, FLOAT64, INT64, Array
from symbind.ops import primitives as P
from symbind.ops.attributes import Ints
from symbind.ops.definition import AnyType
from symbind.ops.onnx.definition import Known, KnownInts, onnx_operator
from symbind.ops.onnx.layout import check_table_size, take_positions
from symbind.ops.primitives import Tensor
from symbind.ops.shared.arithmetic import floor_mod, saturate, weighted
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


@dataclass(frozen=True)
class _Stretch:
    """How one axis is resized. `length` is the result's extent before it is rounded."""

    extent: int
    length: float
    result: int

    def sources(self, transformation: Transformation, box: list[float], precision: DType) -> Array:
        """The place in the input of each element of the result. `box` is the part to crop."""
        places: Array = np.arange(self.result, dtype=float)
        last = self.extent - 1
        if transformation in ("align_corners", "tf_crop_and_resize"):
            start, end = box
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


def _stretches(
    extents: Ints, scales: Array | None, sizes: Ints | None, policy: str
) -> list[_Stretch]:
    given: list[float] = list(sizes or ([] if scales is None else scales.ravel().tolist()))
    if len(given) != len(extents) or min(given, default=0) < 0:
        raise MXNetError(f"expected {len(extents)} positive scales or sizes, not {given}")
    if not sizes:
        lengths = [n * scale for n, scale in zip(extents, given, strict=True)]
    elif policy == "stretch":
        lengths = given
    else:
        ratios = [size / n for n, size in zip(extents, sizes, strict=True)]
        lengths = [n * (min if policy == "not_larger" else max)(ratios) for n in extents]
    check_table_size(sum(lengths))
    # In float32, as other runtimes do it: 10 * 0.7 must not fall short of 7.
    results = [math.floor(length + 0.5 if sizes else np.float32(length)) for length in lengths]
    return list(map(_Stretch, extents, lengths, results))


def _nearest(x: Tensor, axis: int, sources: Array, rounding: Rounding) -> Tensor:
    extent = x.shape[axis]
    if rounding == "legacy" and len(sources) < extent:
        rounding = "ceil"
    shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rounding, 0)
    rounded = (np.ceil if rounding in ("round_prefer_floor", "ceil") else np.floor)(sources + shift)
    positions = np.clip(rounded, 0, extent - 1).astype(INT64)
    count = len(positions) // extent
    if np.array_equal(positions, np.arange(extent).repeat(count)):
        return repeat(x, P.with_extent((1,) * x.ndim, axis, count))
    return take_positions(x, positions, axis)


def _weighted(x: Tensor, axis: int, taps: Array, weights: Array) -> Tensor:
    """The sum of `x` at each row of `taps`, times the same row of `weights`."""
    taps = np.clip(taps, 0, x.shape[axis] - 1)
    spread = with_rank(P.constant(weights, x.dtype), x.ndim + 1 - axis)
    if len(taps) > _MOST_UNROLLED_TAPS:
        return P.reduce_sum(weighted(P.take(x, P.constant(taps), axis), spread), axis)
    terms = (weighted(take_positions(x, row, axis), spread[at]) for at, row in enumerate(taps))
    return functools.reduce(P.add, terms)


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
    def interpolate(y: Tensor, axis: int, sources: Array, stretch: _Stretch) -> Tensor:
        blur = max(stretch.extent / stretch.length, 1) if antialias else 1
        reach = math.ceil(_RADIUS[mode] * blur)
        check_table_size(2 * reach * stretch.result)
        taps = np.floor(sources).astype(INT64) + np.arange(1 - reach, 1 + reach)[:, None]
        distance = np.minimum(np.abs(taps - sources) / blur, _RADIUS[mode])
        weights = 1 - distance
        if mode == "cubic":
            near, far = cubic_near(distance, cubic_coeff_a), cubic_far(distance, cubic_coeff_a)
            weights = np.where(distance <= 1, near, far)
        if exclude_outside:
            weights *= (taps >= 0) & (taps < stretch.extent)
        totals = weights.sum(axis=0)
        return _weighted(y, axis, taps, weights / np.where(totals == 0, 1, totals))

    chosen = P.axis_indices(range(x.ndim) if axes is None else axes, x.ndim)
    stretches = _stretches(
        tuple(x.shape[a] for a in chosen), scales, sizes, keep_aspect_ratio_policy
    )
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    boxes = (
        roi.reshape(2, -1).T.tolist() if crops and roi is not None else [[0.0, 1.0]] * len(chosen)
    )
    is_exact = mode == "nearest"
    y = x if is_exact else x.astype(np.promote_types(x.dtype, FLOAT32))
    outside = []
    for axis, stretch, box in zip(chosen, stretches, boxes, strict=True):
        if stretch.length == stretch.extent and box == [0, 1]:
            continue
        if stretch.result == 0:
            y = P.slice_axis(y, axis, 0, 0)
            continue
        # Which of two pixels is the nearer is decided in float32, as in other runtimes.
        sources = stretch.sources(
            coordinate_transformation_mode, box, FLOAT32 if is_exact else FLOAT64
        )
        y = (
            _nearest(y, axis, sources, nearest_mode)
            if is_exact
            else interpolate(y, axis, sources, stretch)
        )
        missed = (sources < 0) | (sources > stretch.extent - 1)
        outside.append(missed.reshape(-1, *[1] * (x.ndim - 1 - axis)))
    for missed in outside if crops else ():
        y = P.where(P.constant(missed), extrapolation_value, y)
    if is_exact or x.dtype.kind == "f":
        return y.astype(x.dtype)
    return saturate(P.rint(y), x.dtype)


def _grid_taps(place: Tensor, mode: Mode) -> list[tuple[Tensor, Tensor]]:
    """The whole positions that make up the value at each `place`, with their weights."""
    if mode == "nearest":
        return [(P.rint(place), P.where(P.is_nan(place), place, 1))]
    low = P.floor(place)
    t = place - low
    if mode == "linear":
        return [(low, 1 - t), (low + 1, t)]
    weights = cubic_far(1 + t), cubic_near(t), cubic_near(1 - t), cubic_far(2 - t)
    return [(low + step, weight) for step, weight in enumerate(weights, -1)]


def _reflected(index: Tensor, extent: int, about_centres: bool) -> Tensor:
    period = max(2 * (extent - about_centres), 1)
    index = floor_mod(index, period)
    return P.where(index < extent, index, period - index - (not about_centres))


@onnx_operator("GridSample")
def grid_sample(
    x: Tensor,
    grid: AnyType,
    *,
    align_corners: bool = False,
    mode: Mode = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Tensor:
    batch, channels, *spatial = x.shape
    if grid.ndim != x.ndim or grid.shape[-1] != len(spatial) or not 1 <= len(spatial) <= 3:
        raise MXNetError("expected data of 1 to 3 spatial axes, and a coordinate for each")
    wide = np.promote_types(x.dtype, FLOAT32)
    points = P.widen(grid).reshape(batch, math.prod(grid.shape[1:-1]), len(spatial))
    by_axis = []
    for axis, extent in enumerate(spatial):
        unit = points[..., -1 - axis] + 1
        place = unit / 2 * (extent - 1) if align_corners else (unit * extent - 1) / 2
        taps = []
        for position, weight in _grid_taps(place, mode):
            index = position.astype(INT64)
            if padding_mode == "zeros":
                weight = P.where((index >= 0) & (index < extent), weight, 0)
            elif padding_mode == "reflection":
                index = _reflected(index, extent, align_corners)
            offset = P.clip(index, 0, extent - 1) * math.prod(spatial[axis + 1 :])
            taps.append((offset, weight.astype(wide)))
        by_axis.append(taps)

    rows = P.move_axis(x, 1, -1).astype(wide).reshape(batch, math.prod(spatial), channels)
    terms = []
    for corner in itertools.product(*by_axis):
        offsets, weights = zip(*corner, strict=True)
        share = functools.reduce(P.multiply, weights)[..., None]
        terms.append(weighted(P.gather(rows, functools.reduce(P.add, offsets)), share))
    y = functools.reduce(P.add, terms).astype(x.dtype)
    return P.move_axis(y.reshape(*grid.shape[:-1], channels), -1, 1)
