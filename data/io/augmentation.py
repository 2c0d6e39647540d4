"""How `ImageRecordIter` turns a decoded image into a sample. The fields are its options."""

import math
from dataclasses import dataclass, fields

import numpy as np
from numpy.random import Generator

from symbind import _pixels
from symbind._pixels import Method
from symbind.base import MXNetError
from symbind.graph.types import Array
from symbind.io._options import Options

_CROP_ATTEMPTS = 10
_NO_SIZE_LIMIT = 1e10


def between(rng: Generator, low: float, high: float) -> float:
    return low + (high - low) * rng.random()


def around(rng: Generator, reach: float) -> float:
    return between(rng, -reach, reach)


@dataclass(frozen=True)
class Geometry(Options):
    """In this order: resize, warp, pad, crop to the sample's size, mirror."""

    resize: int = -1
    inter_method: int = 1
    rotate: int = -1
    max_rotate_angle: int = 0
    max_shear_ratio: float = 0
    min_random_scale: float = 1
    max_random_scale: float = 1
    min_aspect_ratio: float | None = None
    max_aspect_ratio: float = 0
    min_img_size: float = 0
    max_img_size: float = _NO_SIZE_LIMIT
    pad: int = 0
    fill_value: int = 255
    rand_crop: bool = False
    min_crop_size: int = -1
    max_crop_size: int = -1
    random_resized_crop: bool = False
    min_random_area: float = 1
    max_random_area: float = 1
    mirror: bool = False
    rand_mirror: bool = False

    def __post_init__(self) -> None:
        _pixels.method_for(self.inter_method, lambda: 0)
        if min(self.min_random_scale, self.max_random_scale) <= 0:
            raise MXNetError("min_random_scale and max_random_scale must be positive")
        if min(self.min_random_area, self.max_random_area, *self._aspect_ratios) < 0:
            raise MXNetError("An aspect ratio or an area of a crop cannot be negative")
        if self._crops_squares and not 0 < self.min_crop_size <= self.max_crop_size:
            raise MXNetError("Crop sizes need 0 < min_crop_size <= max_crop_size")
        if not 0 <= self.fill_value <= 255:
            raise MXNetError(f"fill_value is from 0 to 255, not {self.fill_value}")

    @property
    def _aspect_ratios(self) -> tuple[float, float]:
        if self.min_aspect_ratio is None:
            return 1 - self.max_aspect_ratio, 1 + self.max_aspect_ratio
        return self.min_aspect_ratio, self.max_aspect_ratio

    @property
    def _crops_squares(self) -> bool:
        return not self.random_resized_crop and max(self.min_crop_size, self.max_crop_size) > 0

    def apply(self, image: Array, width: int, height: int, rng: Generator) -> Array:
        method = _pixels.method_for(self.inter_method, rng.random)
        if self.resize > 0:
            image = _pixels.resize_short(image, self.resize, method)
        image = self._warp(image, method, rng)
        if self.pad > 0:
            _pixels.check_size(image.shape[1] + 2 * self.pad, len(image) + 2 * self.pad)
            margins = (self.pad, self.pad), (self.pad, self.pad), (0, 0)
            image = np.pad(image, margins, constant_values=self.fill_value)
        if (region := self._region(image, rng)) is not None:
            image = _pixels.resize(region, width, height, method)
        else:
            image = _crop(_cover(image, width, height, method), width, height, self.rand_crop, rng)
        is_mirrored = self.mirror or (self.rand_mirror and rng.random() < 0.5)
        return image[:, ::-1] if is_mirrored else image

    def _warp(self, image: Array, method: Method, rng: Generator) -> Array:
        degrees = self.rotate if self.rotate > 0 else round(around(rng, self.max_rotate_angle))
        shear, scale, ratio = around(rng, self.max_shear_ratio), 1.0, 1.0
        if not self.random_resized_crop:
            scale = between(rng, self.min_random_scale, self.max_random_scale)
            ratio = between(rng, *self._aspect_ratios)
        old_size = image.shape[1], image.shape[0]
        width, height = (
            max(self.min_img_size, min(self.max_img_size, scale * n)) for n in old_size
        )
        if (degrees, shear, scale, ratio) == (0, 0, 1, 1) and (width, height) == old_size:
            return image
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        stretch = np.diag([1, ratio]) * 2 * scale / (1 + ratio)
        matrix = np.array([[1, shear], [0, 1]]) @ stretch @ np.array([[cos, sin], [-sin, cos]])
        return _pixels.warp(image, matrix, width, height, method, self.fill_value)

    def _region(self, image: Array, rng: Generator) -> Array | None:
        """The part to stretch to the sample's size, where the options choose one."""
        old_height, old_width = image.shape[:2]
        if self._crops_squares:
            side = int(rng.integers(self.min_crop_size, self.max_crop_size + 1))
            side = min(side, old_height, old_width)
            return _crop(image, side, side, self.rand_crop, rng)
        areas = self.min_random_area, self.max_random_area
        if self.random_resized_crop and {*areas, *self._aspect_ratios} != {1}:
            for _ in range(_CROP_ATTEMPTS):
                area = old_height * old_width * between(rng, *areas)
                ratio = max(between(rng, *self._aspect_ratios), 1e-6)
                sides = [round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))]
                width, height = sides if rng.random() < 0.5 else sides[::-1]
                if 0 < width <= old_width and 0 < height <= old_height:
                    return _crop(image, width, height, True, rng)
        return None


def _cover(image: Array, width: int, height: int, method: Method) -> Array:
    """The image, enlarged if it has no room for a crop of this size."""
    if len(image) < height:
        image = _pixels.resize(image, height * image.shape[1] // len(image), height, method)
    if image.shape[1] < width:
        image = _pixels.resize(image, width, width * len(image) // image.shape[1], method)
    return image


def _crop(image: Array, width: int, height: int, at_random: bool, rng: Generator) -> Array:
    room = len(image) - height, image.shape[1] - width
    top, left = (rng.integers(spare + 1) if at_random else spare // 2 for spare in room)
    return image[top : top + height, left : left + width]


@dataclass(frozen=True)
class Colors(Options):
    """Random changes of colour, each of which leaves whole numbers from 0 to 255."""

    brightness: float = 0
    contrast: float = 0
    saturation: float = 0
    random_h: int = 0
    random_s: int = 0
    random_l: int = 0
    pca_noise: float = 0

    def apply(self, image: Array, rng: Generator) -> Array:
        if self == _UNCHANGED:
            return image
        colors, alpha = image[..., :3], image[..., 3:]
        jitters = [
            (_pixels.brighten, self.brightness),
            (_pixels.stretch_contrast, self.contrast),
            (_pixels.stretch_saturation, self.saturation),
        ]
        for jitter, reach in (jitters[n] for n in rng.permutation(len(jitters))):
            if reach > 0:
                colors = _pixels.saturated(jitter(colors, 1 + around(rng, reach)), np.uint8)
        is_rgb = colors.shape[2] == 3
        if is_rgb and any(reaches := (self.random_h, self.random_l, self.random_s)):
            hue, light, vivid = (around(rng, reach) for reach in reaches)
            shifted = _pixels.shift_hls(colors, 2 * hue, light / 255, vivid / 255)
            colors = _pixels.saturated(shifted, np.uint8)
        if is_rgb and self.pca_noise > 0:
            amounts = rng.normal(0, self.pca_noise, 3) * _pixels.EIGENVALUES
            colors = _pixels.saturated(colors + _pixels.EIGENVECTORS @ amounts, np.uint8)
        return np.dstack([colors, alpha])


_UNCHANGED = Colors()


@dataclass(frozen=True)
class Normalization(Options):
    """((pixel - mean) * contrast + illumination) * scale / std, on channels-first samples."""

    mean_r: float = 0
    mean_g: float = 0
    mean_b: float = 0
    mean_a: float = 0
    std_r: float = 1
    std_g: float = 1
    std_b: float = 1
    std_a: float = 1
    scale: float = 1
    max_random_contrast: float = 0
    max_random_illumination: float = 0

    def __post_init__(self) -> None:
        if not all((self.std_r, self.std_g, self.std_b, self.std_a)):
            raise MXNetError("std_r, std_g, std_b and std_a cannot be 0")

    def mean(self, channels: int) -> Array:
        means = self.mean_r, self.mean_g, self.mean_b, self.mean_a
        return np.array(means[:channels], np.float32)[:, None, None]

    def apply(self, sample: Array, mean: Array, rng: Generator) -> Array:
        stds = self.std_r, self.std_g, self.std_b, self.std_a
        gain = self.scale / np.array(stds[: len(sample)], np.float32)[:, None, None]
        values: Array = np.subtract(sample, mean, order="C")
        values *= gain * (1 + around(rng, self.max_random_contrast))
        if self.max_random_illumination:
            values += gain * around(rng, self.max_random_illumination)
        return values


OPTION_NAMES = [field.name for kind in (Geometry, Colors, Normalization) for field in fields(kind)]
