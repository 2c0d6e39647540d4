"""The tables that NumPy fills for each shape, as primitives that a model computes for itself."""

from collections.abc import Callable
from typing import Any

from symbind.graph import DType, TensorType
from symbind.graph.extents import maximum
from symbind.graph.types import FLOAT32, FLOAT64
from symbind.ops import primitives as P
from symbind.ops.primitives import Tensor
from symbind.ops.primitives.sources import Arguments
from symbind.ops.shared.arithmetic import floor_mod
from symbind.ops.shared.resampling import cubic_far, cubic_near


def computed(
    function: Callable[..., Any], arguments: Arguments, type_: TensorType
) -> Tensor | None:
    rule = _RULES.get(function.__name__)
    return None if rule is None else rule(*arguments).astype(type_.dtype).reshape(*type_.shape)


def padded_positions(extent: int, widths: tuple[int, int], mode: str) -> Tensor:
    places = P.iota(extent + sum(widths)) - widths[0]
    if mode == "edge":
        return P.minimum(P.maximum(places, 0), extent - 1)
    if mode == "wrap":
        return floor_mod(places, extent)
    return extent - 1 - abs(floor_mod(places, maximum(2 * extent - 2, 1)) - (extent - 1))


def _sources(stretch: Any, precision: DType) -> Tensor:
    """Where in the input each element of a resized axis lies."""
    extent, result = (P.constant(n, FLOAT64) for n in (stretch.extent, stretch.result))
    places, way = P.iota(stretch.result, FLOAT64), stretch.transformation
    if way in ("align_corners", "tf_crop_and_resize"):
        (start, end), last = stretch.box, extent - 1
        spread = start * last + places * (end - start) * last / P.maximum(result - 1, 1)
        return P.where(result > 1, spread, (way != "align_corners") * (start + end) * last / 2)
    length = result if stretch.scale is None else extent * stretch.scale
    sources = ((places + (way != "asymmetric") / 2) * extent / length).astype(precision)
    if way == "half_pixel_symmetric":
        sources += (extent / 2 * (1 - result / length)).astype(precision)
    if way not in ("asymmetric", "tf_half_pixel_for_nn"):
        sources -= 0.5
    return P.where(result > 1, sources, 0) if way == "pytorch_half_pixel" else sources


def _nearest_positions(stretch: Any, rounding: str) -> Tensor:
    """Those outside the axis are clipped where they are used."""
    sources = _sources(stretch, FLOAT32)
    if rounding == "legacy":
        shrinks = P.constant(stretch.result) < stretch.extent
        return P.where(shrinks, P.ceil(sources), P.floor(sources))
    shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rounding, 0)
    return (P.ceil if rounding in ("round_prefer_floor", "ceil") else P.floor)(sources + shift)


def _taps(stretch: Any, reach: int) -> Tensor:
    return P.floor(_sources(stretch, FLOAT64)) + P.iota(2 * reach, FLOAT64)[:, None] + (1 - reach)


def _weights(stretch: Any, filter_: Any) -> Tensor:
    mode, reach, blur, coefficient, excludes_outside = filter_
    taps = _taps(stretch, reach)
    distance = P.minimum(abs(taps - _sources(stretch, FLOAT64)) / blur, 1 + (mode == "cubic"))
    weights = 1 - distance
    if mode == "cubic":
        near, far = cubic_near(distance, coefficient), cubic_far(distance, coefficient)
        weights = P.where(distance <= 1, near, far)
    if excludes_outside:
        weights = P.where((taps >= 0) & (taps < stretch.extent), weights, 0)
    totals = weights.sum([0])
    return weights / P.where(P.equal(totals, 0), 1, totals)


# By the name of the function that fills the table.
_RULES: dict[str, Callable[..., Tensor]] = {
    rule.__name__: rule for rule in (_nearest_positions, padded_positions, _taps, _weights)
}
