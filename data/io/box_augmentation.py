"""How `ImageDetRecordIter` changes an image along with its objects. The fields are its options."""

import math
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from symbind import _pixels
from symbind._pixels import Method, boxes
from symbind._pixels.boxes import Window
from symbind.base import MXNetError
from symbind.graph.types import Array
from symbind.io._options import Numbers, Options
from symbind.io.augmentation import around, between

_LEAST_PAD_SCALE = 1.05


@dataclass(frozen=True)
class ChanceColors(Options):
    """Changes of colour, each of which is made with a probability of its own."""

    max_random_hue: int = 0
    random_hue_prob: float = 0
    max_random_saturation: int = 0
    random_saturation_prob: float = 0
    max_random_illumination: int = 0
    random_illumination_prob: float = 0
    max_random_contrast: float = 0
    random_contrast_prob: float = 0

    def apply(self, image: Array, rng: Generator) -> Array:
        hue, vivid, light, contrast = (
            around(rng, reach) if rng.random() < chance else 0
            for reach, chance in [
                (self.max_random_hue, self.random_hue_prob),
                (self.max_random_saturation, self.random_saturation_prob),
                (self.max_random_illumination, self.random_illumination_prob),
                (self.max_random_contrast, self.random_contrast_prob),
            ]
        )
        if not (hue or vivid or light or contrast):
            return image
        colors, alpha = image[..., :3], image[..., 3:]
        if colors.shape[2] == 3 and (hue or vivid or light):
            colors = _pixels.shift_hls(colors, 2 * hue, light / 255, vivid / 255)
        colors = _pixels.saturated(_pixels.brighten(colors, 1 + contrast), np.uint8)
        return np.dstack([colors, alpha])


class _Sampler(NamedTuple):
    """The least and the most of each measure of a crop."""

    scales: Numbers
    aspect_ratios: Numbers
    overlaps: Numbers
    sample_coverages: Numbers
    object_coverages: Numbers
    trials: int

    def draw(self, image_ratio: float, rng: Generator) -> Window | None:
        scale = between(rng, *self.scales)
        least, most = (ratio / image_ratio for ratio in self.aspect_ratios)
        if scale <= 0 or (least := max(least, scale**2)) > (most := min(most, scale**-2)):
            return None
        stretch = math.sqrt(between(rng, least, most))
        width, height = min(scale * stretch, 1), min(scale / stretch, 1)
        left, top = between(rng, 0, 1 - width), between(rng, 0, 1 - height)
        return left, top, left + width, top + height

    def accepts(self, objects: Array, window: Window) -> bool:
        """Whether some object meets all the bounds."""
        inside = boxes.areas_inside(objects, window)
        area = (window[2] - window[0]) * (window[3] - window[1])
        measures = (
            inside / (boxes.areas(objects) + area - inside),
            inside / area,
            boxes.coverages(objects, window),
        )
        least, most = np.transpose([self.overlaps, self.sample_coverages, self.object_coverages])
        table = np.column_stack(measures).clip(0, 1)
        return bool(((least <= table) & (table <= most)).all(axis=1).any())


@dataclass(frozen=True)
class Crops(Options):
    """A random crop by one of several samplers. Each tuple has one number, or one per sampler."""

    rand_crop_prob: float = 0
    num_crop_sampler: int = 1
    min_crop_scales: Numbers = (0,)
    max_crop_scales: Numbers = (1,)
    min_crop_aspect_ratios: Numbers = (1,)
    max_crop_aspect_ratios: Numbers = (1,)
    min_crop_overlaps: Numbers = (0,)
    max_crop_overlaps: Numbers = (1,)
    min_crop_sample_coverages: Numbers = (0,)
    max_crop_sample_coverages: Numbers = (1,)
    min_crop_object_coverages: Numbers = (0,)
    max_crop_object_coverages: Numbers = (1,)
    max_crop_trials: Numbers = (25,)
    crop_emit_mode: str = "center"
    emit_overlap_thresh: float = 0.3

    def __post_init__(self) -> None:
        if self.crop_emit_mode not in ("center", "overlap"):
            raise MXNetError(f"crop_emit_mode is center or overlap, not {self.crop_emit_mode!r}")
        count = self.num_crop_sampler
        for name, values in vars(self).items():
            if isinstance(values, tuple) and len(values) not in (1, count):
                raise MXNetError(f"{name} has {len(values)} values, but num_crop_sampler={count}")
        for sampler in map(self._sampler, range(count)):
            for name in _Sampler._fields[:-1]:
                least, most = getattr(sampler, name)
                if not 0 <= least <= most:
                    raise MXNetError(f"Crops need 0 <= min_crop_{name} <= max_crop_{name}")

    def _sampler(self, number: int) -> _Sampler:
        def option(name: str) -> float:
            values: Numbers = getattr(self, name)
            return values[number % len(values)]

        bounds = {
            x: (option(f"min_crop_{x}"), option(f"max_crop_{x}")) for x in _Sampler._fields[:-1]
        }
        return _Sampler(**bounds, trials=int(option("max_crop_trials")))

    def apply(self, image: Array, objects: Array, rng: Generator) -> tuple[Array, Array]:
        if rng.random() >= self.rand_crop_prob:
            return image, objects
        height, width = image.shape[:2]
        for sampler in map(self._sampler, rng.permutation(self.num_crop_sampler)):
            for _ in range(sampler.trials):
                if (drawn := sampler.draw(width / height, rng)) is None:
                    continue
                # Whole pixels, so that the boxes follow the image exactly.
                left, top, right, bottom = edges = np.rint(
                    np.multiply(drawn, [width, height] * 2)
                ).astype(int)
                window = (edges / ([width, height] * 2)).tolist()
                if left == right or top == bottom:
                    continue
                kept = objects[self._keeps(objects, window)]
                if not len(objects) or (len(kept) and sampler.accepts(objects, window)):
                    return image[top:bottom, left:right], boxes.seen_through(kept, window)
        return image, objects

    def _keeps(self, objects: Array, window: Window) -> Array:
        if self.crop_emit_mode == "overlap":
            return boxes.coverages(objects, window) > self.emit_overlap_thresh
        centres = (objects[:, 1:3] + objects[:, 3:5]) / 2
        is_inside: Array = ((centres >= window[:2]) & (centres < window[2:])).all(axis=1)
        return is_inside


@dataclass(frozen=True)
class Framing(Options):
    """The steps before the crop (resize, mirror, pad), and the one after it (fit)."""

    resize: int = -1
    inter_method: int = 1
    rand_mirror_prob: float = 0
    rand_pad_prob: float = 0
    max_pad_scale: float = 1
    fill_value: int = 127
    resize_mode: str = "force"

    def __post_init__(self) -> None:
        _pixels.method_for(self.inter_method, lambda: 0)
        if self.resize_mode not in ("force", "fit", "shrink"):
            raise MXNetError(f"resize_mode is force, fit or shrink, not {self.resize_mode!r}")
        if not 0 <= self.fill_value <= 255:
            raise MXNetError(f"fill_value is from 0 to 255, not {self.fill_value}")

    def mirror_and_pad(self, image: Array, objects: Array, rng: Generator) -> tuple[Array, Array]:
        if rng.random() < self.rand_mirror_prob:
            image, objects = image[:, ::-1], boxes.mirrored(objects)
        scale = between(rng, 1, self.max_pad_scale) if rng.random() < self.rand_pad_prob else 1
        if scale < _LEAST_PAD_SCALE:
            return image, objects
        height, width = image.shape[:2]
        size = round(scale * width), round(scale * height)
        corner = int(rng.integers(size[0] - width + 1)), int(rng.integers(size[1] - height + 1))
        return boxes.padded(image, objects, size, corner, self.fill_value)

    def fit(self, image: Array, width: int, height: int, method: Method) -> Array:
        if self.resize_mode != "force":
            old_height, old_width = image.shape[:2]
            scale = min(width / old_width, height / old_height)
            scale = min(scale, 1) if self.resize_mode == "shrink" else scale
            width, height = (max(1, int(scale * n + 1e-6)) for n in (old_width, old_height))
        return _pixels.resize(image, width, height, method)


OPTION_NAMES = [field.name for kind in (ChanceColors, Crops, Framing) for field in fields(kind)]
