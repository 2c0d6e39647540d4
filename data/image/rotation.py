"""Turning float32 images that have their channels first."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from symbind import ndarray
from symbind.base.errors import BadType, BadValue
from symbind.ndarray import NDArray


def imrotate(
    src: NDArray, rotation_degrees: Any, zoom_in: bool = False, zoom_out: bool = False
) -> NDArray:
    """An image, or each of a batch by its own angle, turned anticlockwise about its centre.

    `zoom_in` leaves no corner empty, and `zoom_out` keeps all of the image in view.
    """
    if zoom_in and zoom_out:
        raise BadValue("zoom_in and zoom_out cannot both be true")
    if src.dtype != np.float32:
        raise BadType(f"imrotate takes float32 images, not {np.dtype(src.dtype)}")
    if src.ndim not in (3, 4):
        raise BadValue(f"imrotate takes ([batch,] channels, height, width), not {src.shape}")
    images = src.reshape(-1, *src.shape[-3:])
    count, _, height, width = images.shape
    angles = np.radians(np.asarray(rotation_degrees, np.float64))
    if angles.ndim and src.ndim == 3:
        raise BadType("One image is turned by one number of degrees")
    if angles.ndim and angles.shape != (count,):
        raise BadValue(f"{count} images need as many angles, not {angles.shape}")
    angles = np.resize(angles, (count, 1, 1))
    cos, sin = np.cos(angles), np.sin(angles)
    growth = abs(cos) + abs(sin) * max(width / height, height / width)
    scale = growth if zoom_out else 1 / growth if zoom_in else 1
    half_height, half_width = (height - 1) / 2, (width - 1) / 2
    y, x = np.arange(height)[:, None] - half_height, np.arange(width) - half_width
    columns = scale * (x * cos - y * sin) / (half_width or 1)
    rows = scale * (x * sin + y * cos) / (half_height or 1)
    grid = ndarray.array(np.stack([columns, rows], axis=1), src.context, np.float32)
    turned: NDArray = ndarray.BilinearSampler(images, grid).reshape(src.shape)
    return turned


def random_rotate(
    src: NDArray, angle_limits: Sequence[float], zoom_in: bool = False, zoom_out: bool = False
) -> NDArray:
    """`imrotate` of each image by an angle between two limits, drawn from `numpy.random`."""
    low, high = angle_limits
    angles = np.random.uniform(low, high, len(src) if src.ndim == 4 else None)
    return imrotate(src, angles, zoom_in, zoom_out)
