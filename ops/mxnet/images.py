"""Image transforms, on (height, width, channels) with or without a batch axis before it.

A random transform draws for each image of a batch.
"""

import functools
import math
from collections.abc import Callable
from operator import gt

import numpy as np

from symbind.base import MXNetError
from symbind.graph import Shape
from symbind.graph.extents import ceil_div, choose, indicator, maximum, minimum
from symbind.graph.types import FLOAT32, FLOAT64, INT64
from symbind.ops import primitives as P
from symbind.ops.attributes import Floats, Ints
from symbind.ops.definition import operator
from symbind.ops.primitives import Random, Tensor
from symbind.ops.shared.arithmetic import ratio, saturate, weighted
from symbind.ops.shared.axes import with_rank
from symbind.ops.shared.resampling import cubic_far, cubic_near

_LUMA = (0.299, 0.587, 0.114)
# The principal components of ImageNet's colours, as columns, and their eigenvalues.
_COMPONENTS = ((-0.5675, 0.7192, 0.4009), (-0.5808, -0.0045, -0.8140), (-0.5836, -0.6948, 0.4203))
_EIGENVALUES = (55.46, 4.794, 1.148)

_keeping_shape = functools.partial(operator, same_shape=True)


def _checked(data: Tensor) -> Tensor:
    if data.ndim not in (3, 4):
        raise MXNetError(f"expected an image of 3 axes, or a batch of them, not {data.shape}")
    return data


def _as_floats(data: Tensor) -> Tensor:
    return _checked(data).astype(FLOAT64 if data.dtype == FLOAT64 else FLOAT32)


def _per_image(data: Tensor) -> Shape:
    """The shape of one value for each image."""
    return (*_checked(data).shape[:-3], 1, 1, 1)


@operator("_image_to_tensor", dtypes=lambda: {"output": FLOAT32})
def to_tensor(data: Tensor) -> Tensor:
    """Channels first, as float32, and divided by 255."""
    return P.move_axis(_checked(data), -1, -3).astype(FLOAT32) / 255


@_keeping_shape("_image_normalize")
def normalize(data: Tensor, *, mean: Floats = (0.0,) * 4, std: Floats = (1.0,) * 4) -> Tensor:
    """`(data - mean) / std` for channels-first images, with one value or one for each channel."""
    channels = _checked(data).shape[-3]

    def per_channel(name: str, values: Floats) -> Tensor:
        if len(set(values)) != 1 and len(values) != channels:
            raise MXNetError(f"{name} has {len(values)} values for {channels} channels")
        return P.constant(values if len(set(values)) > 1 else values[:1])[:, None, None]

    x = _as_floats(data)
    centre, scale = (per_channel(*item).astype(x.dtype) for item in (("mean", mean), ("std", std)))
    return ((x - centre) / scale).astype(data.dtype)


@operator("_image_crop")
def crop(data: Tensor, *, x: int, y: int, width: int, height: int) -> Tensor:
    """The part of `width` by `height` whose top left corner is at `x` and `y`."""
    rows, columns = _checked(data).shape[-3:-1]
    if not (0 <= x < x + width <= columns and 0 <= y < y + height <= rows):
        raise MXNetError(f"{width} by {height} at ({x}, {y}) is not within {columns} by {rows}")
    return data[..., y : y + height, x : x + width, :]


@_keeping_shape("_image_flip_left_right")
def flip_left_right(data: Tensor) -> Tensor:
    """The image, mirrored left to right."""
    return P.flip(_checked(data), -2)


@_keeping_shape("_image_flip_top_bottom")
def flip_top_bottom(data: Tensor) -> Tensor:
    """The image, mirrored top to bottom."""
    return P.flip(_checked(data), -3)


@_keeping_shape("_image_random_flip_left_right")
def random_flip_left_right(data: Tensor, *, random: Random) -> Tensor:
    """The image, mirrored left to right half of the time."""
    return P.where(random.uniform(_per_image(data)) < 0.5, flip_left_right(data), data)


@_keeping_shape("_image_random_flip_top_bottom")
def random_flip_top_bottom(data: Tensor, *, random: Random) -> Tensor:
    """The image, mirrored top to bottom half of the time."""
    return P.where(random.uniform(_per_image(data)) < 0.5, flip_top_bottom(data), data)


def _cubic(d: Tensor) -> Tensor:
    return P.where(d < 1, cubic_near(d), cubic_far(d))


def _lanczos(d: Tensor) -> Tensor:
    angle = d * math.pi
    sine = P.where(P.equal(d, P.rint(d)), 0, P.sin(angle))
    return P.where(d < 1e-9, 1, 4 * sine * P.sin(angle / 4) / (angle * angle))


# By OpenCV's number: how far a filter reaches, and its weight at a distance.
_FILTERS: dict[int, tuple[int, Callable[[Tensor], Tensor]]] = {
    1: (1, lambda d: 1 - d),
    2: (2, _cubic),
    4: (4, _lanczos),
}
_NEAREST, _AREA = 0, 3


def _resample(x: Tensor, axis: int, extent: int, interp: int, any_grows: int) -> Tensor:
    scale = ratio(x.shape[axis], extent)
    if interp == _NEAREST:
        return P.take(x, P.iota(extent) * x.shape[axis] / extent, axis)
    starts = P.iota(extent, FLOAT64)[:, None] * scale
    if interp == _AREA:
        # Where either side grows, OpenCV reads two pixels, and the second stands for all the rest.
        count = choose(any_grows, 2, ceil_div(x.shape[axis], extent) + 1)
        taps = P.floor(starts) + P.iota(count, FLOAT64)
        ends = P.where(P.iota(count) < count - 1, taps + 1, math.inf)
        weights = P.relu(P.minimum(ends, starts + scale) - P.maximum(taps, starts))
    else:
        reach, weight_at = _FILTERS[interp]
        centres = starts + (scale - 1) / 2
        taps = P.floor(centres) + P.iota(2 * reach, FLOAT64) + (1 - reach)
        weights = weight_at(abs(taps - centres))
    weights = (weights / P.reduce_sum(weights, 1, keepdims=True)).astype(x.dtype)
    seen = P.take(x, taps.astype(INT64), axis)  # Clipped indices repeat the edge.
    return P.reduce_sum(weighted(seen, with_rank(weights, 1 - axis)), axis)


@operator("_image_resize")
def resize(data: Tensor, *, size: Ints = (), keep_ratio: bool = False, interp: int = 1) -> Tensor:
    """The image at `size`: a width and a height, or one side (with `keep_ratio`, the shorter).

    `interp` is 0 (nearest), 1 (bilinear), 2 (bicubic), 3 (area) or 4 (Lanczos), as in OpenCV.
    """
    if len(size) not in (1, 2) or min(size) < 1:
        raise MXNetError(f"size must be one or two positive numbers, not {size}")
    if interp not in (_NEAREST, _AREA, *_FILTERS):
        raise MXNetError(f"interp must be from 0 to 4, not {interp}")
    height, width = size[-1], size[0]
    sides = _checked(data).shape[-3:-1]
    if keep_ratio and len(size) == 1:
        height, width = (side * size[0] // minimum(*sides) for side in sides)
    x = _as_floats(data)
    any_grows = indicator(maximum(height - sides[0], width - sides[1]), gt, 0)
    for axis, extent in ((-3, height), (-2, width)):
        x = _resample(x, axis, extent, interp, any_grows)
    return saturate(x if data.dtype.kind == "f" else P.floor(x + 0.5), data.dtype)


def _is_colour(x: Tensor) -> bool:
    if x.shape[-1] not in (1, 3):
        raise MXNetError(f"expected 1 or 3 channels along the last axis, not {x.shape}")
    return x.shape[-1] == 3


def _grey(x: Tensor) -> Tensor:
    return P.reduce_sum(x * P.constant(_LUMA, x.dtype), -1, keepdims=True) if _is_colour(x) else x


def _brightness(x: Tensor, factor: Tensor) -> Tensor:
    return x * factor


def _contrast(x: Tensor, factor: Tensor) -> Tensor:
    return x * factor + P.mean(_grey(x), (-3, -2), keepdims=True) * (1 - factor)


def _saturation(x: Tensor, factor: Tensor) -> Tensor:
    return x * factor + _grey(x) * (1 - factor) if _is_colour(x) else x


def _hue(x: Tensor, turns: Tensor) -> Tensor:
    """A turn of the colour wheel, which keeps each pixel's largest and smallest channel."""
    if not _is_colour(x):
        return x
    red, green, blue = P.split(x, [1, 1, 1], -1)
    high = P.reduce_max(x, -1, keepdims=True)
    chroma = high - P.reduce_min(x, -1, keepdims=True)
    cool = P.where(P.equal(high, green), blue - red + 2 * chroma, red - green + 4 * chroma)
    sixths = P.where(P.equal(high, red), green - blue, cool) / P.where(chroma > 0, chroma, 1)
    angle = sixths + 6 * turns + P.constant([5, 3, 1], x.dtype)
    angle -= 6 * P.floor(angle / 6)
    return high - chroma * P.clip(P.minimum(angle, 4 - angle), 0, 1)


Adjustment = Callable[[Tensor, Tensor], Tensor]


def _adjusted(data: Tensor, adjust: Adjustment, low: float, high: float, random: Random) -> Tensor:
    x = _as_floats(data)
    amount = low + (high - low) * random.uniform(_per_image(x), x.dtype)
    return saturate(adjust(x, amount), data.dtype)


def _define_random(name: str, adjust: Adjustment, doc: str) -> None:
    def body(data: Tensor, *, min_factor: float, max_factor: float, random: Random) -> Tensor:
        return _adjusted(data, adjust, min_factor, max_factor, random)

    body.__doc__ = f"The image, {doc} from `min_factor` to `max_factor`."
    _keeping_shape(name)(body)


_define_random(
    "_image_random_brightness", _brightness, "with its brightness scaled by a random factor"
)
_define_random("_image_random_contrast", _contrast, "with its contrast scaled by a random factor")
_define_random(
    "_image_random_saturation", _saturation, "with its saturation scaled by a random factor"
)
_define_random("_image_random_hue", _hue, "with its hue moved by a random number of full turns")


@_keeping_shape("_image_random_color_jitter")
def random_color_jitter(
    data: Tensor,
    *,
    brightness: float,
    contrast: float,
    saturation: float,
    hue: float,
    random: Random,
) -> Tensor:
    """The image, with four random adjustments of up to these amounts, in a random order."""
    amounts = {_brightness: brightness, _contrast: contrast, _saturation: saturation, _hue: hue}
    wanted = [(adjust, amount) for adjust, amount in amounts.items() if amount > 0]
    for turn in P.unstack(P.argsort(random.bits((*_per_image(data), len(wanted)))), -1):
        before = data
        for number, (adjust, amount) in enumerate(wanted):
            neutral = float(adjust is not _hue)
            after = _adjusted(before, adjust, neutral - amount, neutral + amount, random)
            data = P.where(P.equal(turn, number), after, data)
    return data


def _lit(data: Tensor, alpha: Tensor) -> Tensor:
    x = _as_floats(data)
    if not _is_colour(x):
        return data
    basis = P.constant(np.multiply(_COMPONENTS, _EIGENVALUES), x.dtype)
    return saturate(x + P.reduce_sum(basis * alpha.astype(x.dtype), -1), data.dtype)


@_keeping_shape("_image_adjust_lighting")
def adjust_lighting(data: Tensor, *, alpha: Floats) -> Tensor:
    """The image, plus `alpha` times the principal components of natural colours."""
    if len(alpha) != 3:
        raise MXNetError(f"alpha must have 3 values, not {len(alpha)}")
    return _lit(data, P.constant(alpha))


@_keeping_shape("_image_random_lighting")
def random_lighting(data: Tensor, *, alpha_std: float = 0.05, random: Random) -> Tensor:
    """`adjust_lighting`, with `alpha` drawn from a normal distribution."""
    return _lit(data, alpha_std * random.normal((*_per_image(data), 3)))
