"""Sampling at places that the data gives."""

import functools
import itertools
import math
from typing import Literal

import numpy as np

from symbind.base import MXNetError
from symbind.graph.extents import maximum
from symbind.graph.types import FLOAT32, INT64
from symbind.ops import primitives as P
from symbind.ops.definition import AnyType
from symbind.ops.onnx.definition import onnx_operator
from symbind.ops.onnx.resizing import Mode
from symbind.ops.primitives import Tensor
from symbind.ops.shared.arithmetic import floor_mod, weighted
from symbind.ops.shared.resampling import cubic_far, cubic_near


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
    period = maximum(2 * (extent - about_centres), 1)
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
