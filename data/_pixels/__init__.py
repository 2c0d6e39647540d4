"""Arithmetic on NumPy images of shape (height, width, channels).

Resizing follows OpenCV, which MXNet's models were trained through. Pillow's filters widen as they
shrink, and give visibly other pixels.
"""

import math
from collections.abc import Callable
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from symbind.base import MXNetError
from symbind.formats import pictures
from symbind.graph.types import Array

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# The principal components of ImageNet's colours, for AlexNet's lighting noise.
EIGENVALUES = np.array([55.46, 4.794, 1.148])
EIGENVECTORS = np.array(
    [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]]
)


class Method(IntEnum):
    NEAREST = 0
    LINEAR = 1
    CUBIC = 2
    AREA = 3
    LANCZOS = 4
    AUTO = 9
    RANDOM = 10


def method_for(number: int, draw: Callable[[], float]) -> Method:
    """The method with MXNet's number. `draw` is uniform in [0, 1), and settles a random one."""
    if number not in list(Method):
        choices = ", ".join(f"{method} ({method.name.lower()})" for method in Method)
        raise MXNetError(f"An interpolation method is one of {choices}, not {number!r}")
    return Method(int(draw() * 5) if number == Method.RANDOM else number)


def saturated(values: Array, dtype: DTypeLike) -> Array:
    """A cast that rounds to integers, and stops at the ends of their range."""
    if values.dtype != dtype and np.issubdtype(dtype, np.integer):
        limits = np.iinfo(np.dtype(dtype).name)
        values = np.clip(np.rint(values), limits.min, limits.max)
    return values.astype(dtype, copy=False)


def swap_red_and_blue(image: Array) -> Array:
    channels = image.shape[-1]
    return image if channels < 3 else image[..., [2, 1, 0, *range(3, channels)]]


def check_size(width: int, height: int) -> None:
    if min(width, height) < 1 or width * height > pictures.MAX_PIXELS:
        limit = pictures.MAX_PIXELS
        raise MXNetError(f"An image has 1 to {limit} pixels, so it cannot be {width} x {height}")


def resize_short(image: Array, size: int, method: Method) -> Array:
    height, width = image.shape[:2]
    short = min(height, width)
    return resize(image, size * width // short, size * height // short, method)


def resize(image: Array, width: int, height: int, method: Method) -> Array:
    check_size(width, height)
    old_height, old_width = image.shape[:2]
    if (old_height, old_width) == (height, width):
        return image
    if method == Method.AUTO:
        grows = height > old_height and width > old_width
        shrinks = height < old_height and width < old_width
        method = Method.CUBIC if grows else Method.AREA if shrinks else Method.LINEAR
    if method == Method.NEAREST:
        return image[_preceding(old_height, height)].take(_preceding(old_width, width), axis=1)
    check_size(old_width, height)  # What lies between the two passes.
    averages = method == Method.AREA and height <= old_height and width <= old_width
    values = image
    for new in (height, width):  # Each pass blends whole rows, which is quick, and transposes.
        old = len(values)
        rows, weights = _box_taps(old, new) if averages else _taps(old, new, method)
        weights = weights.astype(np.result_type(image, np.float32))
        values = np.einsum("nt,ntwc->nwc", weights, values.take(rows, axis=0, mode="clip"))
        values = np.ascontiguousarray(values.swapaxes(0, 1))
    return saturated(values, image.dtype)


def _preceding(old: int, new: int) -> Array:
    return np.minimum((np.arange(new) * (1 / (new / old))).astype(np.intp), old - 1)


def _box_taps(old: int, new: int) -> tuple[Array, Array]:
    """The old rows under each new row, and how much of it each covers."""
    step = old / new
    starts = np.arange(new)[:, None] * step
    rows = starts.astype(np.intp) + np.arange(math.ceil(step) + 1)
    overlaps = np.minimum(rows + 1, starts + step) - np.maximum(rows, starts)
    return rows, np.maximum(overlaps, 0) / step


def _taps(old: int, new: int, method: Method) -> tuple[Array, Array]:
    """The old rows around each new row, and their weights."""
    if method == Method.AREA:  # Growing: only the rows that straddle an old edge are blends.
        before = _preceding(old, new)
        positions = before + np.maximum(np.arange(1, new + 1) - (before + 1) * (new / old), 0) % 1
    else:
        positions = (np.arange(new) + 0.5) * (old / new) - 0.5
    reach = {Method.CUBIC: 2, Method.LANCZOS: 4}.get(method, 1)
    rows = np.floor(positions).astype(np.intp)[:, None] + np.arange(1 - reach, 1 + reach)
    d = abs(rows - positions[:, None])
    if method == Method.CUBIC:
        weights = np.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (d - 1) * (d - 2) ** 2)
    else:
        weights = np.sinc(d) * np.sinc(d / 4) if method == Method.LANCZOS else 1 - d
    return rows, weights / weights.sum(axis=1, keepdims=True)


def warp(
    image: Array, matrix: Array, width: float, height: float, method: Method, fill: int
) -> Array:
    """The image under a 2 x 2 map of (x, y) about its centre, on a canvas of `fill`."""
    check_size(*(size := (int(width), int(height))))
    library, margin = pictures.pillow(), 2  # The margin lets edges blend into the fill.
    inverse = np.linalg.pinv(matrix)
    # Pillow puts the centre of the first pixel at 0.5, and OpenCV at 0.
    old_centre = np.array(image.shape[1::-1]) / 2 + 0.5 + margin
    shift = old_centre - inverse @ (np.array([width, height]) / 2 + 0.5)
    filters: dict[Method, Any] = {
        Method.NEAREST: library.Resampling.NEAREST,
        Method.CUBIC: library.Resampling.BICUBIC,
        Method.LANCZOS: library.Resampling.BICUBIC,
    }
    planes = [
        library.fromarray(np.pad(plane.astype(np.float32), margin, constant_values=fill)).transform(
            size,
            library.Transform.AFFINE,
            np.column_stack([inverse, shift]).ravel().tolist(),
            filters.get(method, library.Resampling.BILINEAR),
            fillcolor=fill,
        )
        for plane in np.moveaxis(image, 2, 0)
    ]
    return saturated(np.dstack(planes), image.dtype)


def grey(image: Array) -> Array:
    """The brightness of each pixel, as one channel."""
    return image if image.shape[2] < 3 else (image[..., :3] @ LUMA)[..., None]


def brighten(image: Array, factor: float) -> Array:
    return image * np.float32(factor)


def stretch_contrast(image: Array, factor: float) -> Array:
    stretched: Array = brighten(image, factor) + np.float32((1 - factor) * grey(image).mean())
    return stretched


def stretch_saturation(image: Array, factor: float) -> Array:
    stretched: Array = brighten(image, factor) + brighten(grey(image), 1 - factor)
    return stretched


def shift_hls(image: Array, degrees: float, lightness: float, saturation: float) -> Array:
    """RGB in [0, 255] with its hue turned, and amounts in [-1, 1] added to the other two."""
    rgb = image / np.float32(255)
    red, green, blue = np.moveaxis(rgb, 2, 0)
    high, low = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    chroma, light = np.maximum(high - low, 1e-12), (high + low) / 2
    sixths = np.select(
        [high == red, high == green],
        [(green - blue) / chroma, (blue - red) / chroma + 2],
        (red - green) / chroma + 4,
    )
    vivid = np.clip((high - low) / np.maximum(1 - abs(2 * light - 1), 1e-6) + saturation, 0, 1)
    light = np.clip(light + lightness, 0, 1)
    phases = (np.array([0, 8, 4], np.float32) + (2 * sixths + degrees / 30)[..., None]) % 12
    waves = np.clip(np.minimum(phases - 3, 9 - phases), -1, 1)
    shifted: Array = light[..., None] - (vivid * np.minimum(light, 1 - light))[..., None] * waves
    return shifted * 255
