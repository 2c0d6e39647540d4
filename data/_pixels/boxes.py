"""Arithmetic on objects, which are rows of a class, four edges from 0 to 1, and anything else."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from symbind._pixels import check_size, saturated
from symbind.formats.boxes import CORNERS
from symbind.graph.types import Array

Window = Sequence[float]  # left, top, right, bottom


def areas(objects: Array) -> Array:
    products: Array = np.maximum(objects[:, 3:5] - objects[:, 1:3], 0).prod(axis=1)
    return products


def areas_inside(objects: Array, window: Window) -> Array:
    clipped = objects.copy()
    clipped[:, CORNERS] = objects[:, CORNERS].clip(np.tile(window[:2], 2), np.tile(window[2:], 2))
    return areas(clipped)


def coverages(objects: Array, window: Window) -> Array:
    """The share of each object that lies in a window."""
    shares: Array = areas_inside(objects, window) / np.maximum(areas(objects), 1e-30)
    return shares


def seen_through(objects: Array, window: Window) -> Array:
    """The objects of the image that a window cuts out, or pads where it reaches past the edges."""
    left, top, right, bottom = window
    seen = objects.copy()
    moved = objects[:, CORNERS] - [left, top, left, top]
    seen[:, CORNERS] = (moved / np.tile([right - left, bottom - top], 2)).clip(0, 1)
    return seen


def mirrored(objects: Array) -> Array:
    turned = objects.copy()
    turned[:, [1, 3]] = 1 - objects[:, [3, 1]]
    return turned


def padded(
    image: Array, objects: Array, size: Sequence[int], corner: Sequence[int], fill: Any
) -> tuple[Array, Array]:
    """An image with its corner at (x, y) on a canvas of (width, height), and its objects there."""
    check_size(*size)
    (height, width, channels), (x, y) = image.shape, corner
    color = saturated(np.resize(np.asarray(fill, float), channels), image.dtype)
    canvas = np.full((size[1], size[0], channels), color)
    canvas[y : y + height, x : x + width] = image
    window = -x / width, -y / height, (size[0] - x) / width, (size[1] - y) / height
    return canvas, seen_through(objects, window)
