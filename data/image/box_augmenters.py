"""Steps that change an image along with its objects, for `ImageDetIter`.

Each takes and returns an NDArray and a NumPy array with a row for each object: its class, its four
edges from 0 to 1, and anything else. They draw on `random` as MXNet's do.
"""

import itertools
import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from symbind._pixels import boxes
from symbind.base import MXNetError, as_list
from symbind.base.errors import BadType, BadValue
from symbind.graph.types import Array
from symbind.image import augmenters
from symbind.image.augmenters import Augmenter
from symbind.image.functions import image_of, pixels_of
from symbind.ndarray import NDArray

Sample = tuple[NDArray, Array]
Range = float | Sequence[float]


class DetAugmenter(augmenters.Described):
    """The base of augmenters for detection. The keywords are what `dumps` reports."""

    def __call__(self, src: NDArray, label: Array) -> Sample:
        raise NotImplementedError


class DetBorrowAug(DetAugmenter):
    """Applies an `Augmenter` that moves no object."""

    def __init__(self, augmenter: Augmenter) -> None:
        if not isinstance(augmenter, Augmenter):
            raise BadType(f"DetBorrowAug takes an Augmenter, not {type(augmenter).__name__}")
        super().__init__()
        self.augmenter = augmenter

    def dumps(self) -> Any:
        return [type(self).__name__.lower(), self.augmenter.dumps()]

    def __call__(self, src: NDArray, label: Array) -> Sample:
        return self.augmenter(src), label


class DetRandomSelectAug(DetAugmenter):
    """Applies one of `aug_list`, or with probability `skip_prob` none."""

    def __init__(self, aug_list: Any, skip_prob: float = 0) -> None:
        super().__init__()
        self.aug_list = list(as_list(aug_list))
        if not all(isinstance(step, DetAugmenter) for step in self.aug_list):
            raise BadValue("DetRandomSelectAug chooses among instances of DetAugmenter")
        self.skip_prob = skip_prob if self.aug_list else 1

    def dumps(self) -> Any:
        return [type(self).__name__.lower(), [step.dumps() for step in self.aug_list]]

    def __call__(self, src: NDArray, label: Array) -> Sample:
        if random.random() < self.skip_prob:
            return src, label
        random.shuffle(self.aug_list)
        sample: Sample = self.aug_list[0](src, label)
        return sample


class DetHorizontalFlipAug(DetAugmenter):
    """Swaps left and right, with probability `p`."""

    def __init__(self, p: float) -> None:
        super().__init__(p=p)
        self.p = p

    def __call__(self, src: NDArray, label: Array) -> Sample:
        if random.random() >= self.p:
            return src, label
        return image_of(pixels_of(src)[:, ::-1]), boxes.mirrored(label)


class _Reframing(DetAugmenter):
    """Tries `max_attempts` frames, whose ratio and share of the image's area lie in ranges."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.aspect_ratio_range = _range("aspect_ratio_range", settings["aspect_ratio_range"])
        self.area_range = _range("area_range", settings["area_range"])
        self.max_attempts = settings["max_attempts"]
        if self.aspect_ratio_range[0] == 0:
            raise MXNetError("An aspect ratio must be positive")

    def _draw_ratio(self, pixels: int) -> tuple[float, int, int]:
        """An aspect ratio, and the least and the most height that the areas then allow."""
        ratio = random.uniform(*self.aspect_ratio_range)
        least, most = (round(math.sqrt(share * pixels / ratio)) for share in self.area_range)
        return ratio, least, most


def _range(name: str, given: Range) -> tuple[float, float]:
    least, most = np.resize(given, 2).tolist()
    if np.size(given) > 2 or not 0 <= least <= most:
        raise MXNetError(f"{name} is (least, most), neither negative, not {given}")
    return least, most


def _draw_height(least: int, most: int) -> int:
    return random.randint(least, most) if least < most else most


class DetRandomCropAug(_Reframing):
    """A crop that holds over `min_object_covered` of each object that it touches.

    Objects of which it holds no more than `min_eject_coverage` are dropped.
    """

    def __init__(
        self,
        min_object_covered: float = 0.1,
        aspect_ratio_range: Range = (0.75, 1.33),
        area_range: Range = (0.05, 1.0),
        min_eject_coverage: float = 0.3,
        max_attempts: int = 50,
    ) -> None:
        super().__init__(
            min_object_covered=min_object_covered,
            aspect_ratio_range=aspect_ratio_range,
            area_range=area_range,
            min_eject_coverage=min_eject_coverage,
            max_attempts=max_attempts,
        )
        self.min_object_covered, self.min_eject_coverage = min_object_covered, min_eject_coverage

    def __call__(self, src: NDArray, label: Array) -> Sample:
        height, width = src.shape[:2]
        is_visible = boxes.areas(label) * width * height > 2
        for _ in range(self.max_attempts):
            if (size := self._draw_size(width, height)) is None:
                continue
            w, h = size
            y, x = random.randint(0, height - h), random.randint(0, width - w)
            window = x / width, y / height, (x + w) / width, (y + h) / height
            shares = boxes.coverages(label, window)
            touched = shares[is_visible & (shares > 0)]
            kept = label[shares > max(self.min_eject_coverage, 0)]
            if len(kept) and len(touched) and touched.min() > self.min_object_covered:
                crop = pixels_of(src)[y : y + h, x : x + w]
                return image_of(crop), boxes.seen_through(kept, window)
        return src, label

    def _draw_size(self, width: int, height: int) -> tuple[int, int] | None:
        ratio, least, most = self._draw_ratio(width * height)
        h = _draw_height(least, min(most, height, math.ceil((width + 0.5) / ratio) - 1))
        smallest, largest = (share * width * height for share in self.area_range)
        h += round(h * ratio) * h < smallest  # Rounding may have left the range.
        h -= round(h * ratio) * h > largest
        w = round(h * ratio)
        return (
            (w, h) if smallest <= w * h <= largest and 0 < w <= width and 0 < h <= height else None
        )


class DetRandomPadAug(_Reframing):
    """Puts the image anywhere on a larger canvas of `pad_val`."""

    def __init__(
        self,
        aspect_ratio_range: Range = (0.75, 1.33),
        area_range: Range = (1.0, 3.0),
        max_attempts: int = 50,
        pad_val: Range = (128, 128, 128),
    ) -> None:
        super().__init__(
            aspect_ratio_range=aspect_ratio_range,
            area_range=area_range,
            max_attempts=max_attempts,
            pad_val=pad_val,
        )
        self.pad_val = pad_val

    def __call__(self, src: NDArray, label: Array) -> Sample:
        height, width = src.shape[:2]
        for _ in range(self.max_attempts if self.area_range[1] > 1 else 0):
            ratio, least, most = self._draw_ratio(width * height)
            if round(least * ratio) < width:
                least = math.ceil((width + 0.5) / ratio) - 1
            h = _draw_height(max(least, height), most)
            if min((w := round(h * ratio)) - width, h - height) >= 2:
                y, x = random.randint(0, h - height), random.randint(0, w - width)
                canvas, label = boxes.padded(pixels_of(src), label, (w, h), (x, y), self.pad_val)
                return image_of(canvas), label
        return src, label


def CreateMultiRandCropAugmenter(
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = (0.75, 1.33),
    area_range: Any = (0.05, 1.0),
    min_eject_coverage: Any = 0.3,
    max_attempts: Any = 50,
    skip_prob: float = 0,
) -> DetRandomSelectAug:
    """A choice among `DetRandomCropAug`s. A setting that is a list has an item for each."""
    given = min_object_covered, aspect_ratio_range, area_range, min_eject_coverage, max_attempts
    settings = [x if isinstance(x, list) else [x] for x in given]
    count = max(map(len, settings))
    if any(len(x) not in (1, count) for x in settings):
        raise MXNetError(f"The lists of settings differ in length: {list(map(len, settings))}")
    rows = zip(*(x * (count // len(x)) for x in settings), strict=True)
    return DetRandomSelectAug(list(itertools.starmap(DetRandomCropAug, rows)), skip_prob)


def CreateDetAugmenter(
    data_shape: Sequence[int],
    resize: int = 0,
    rand_crop: float = 0,
    rand_pad: float = 0,
    rand_gray: float = 0,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    pca_noise: float = 0,
    hue: float = 0,
    inter_method: int = 2,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = (0.75, 1.33),
    area_range: Any = (0.05, 3.0),
    min_eject_coverage: Any = 0.3,
    max_attempts: Any = 50,
    pad_val: Range = (127, 127, 127),
) -> list[DetAugmenter]:
    """The steps to a float32 image of `data_shape`. `rand_crop` and `rand_pad` are chances."""
    steps: list[DetAugmenter] = []
    if resize > 0:
        steps.append(DetBorrowAug(augmenters.ResizeAug(resize, inter_method)))
    if rand_crop > 0:
        crops = min_object_covered, aspect_ratio_range, area_range, min_eject_coverage, max_attempts
        steps.append(CreateMultiRandCropAugmenter(*crops, skip_prob=1 - rand_crop))
    if rand_mirror:
        steps.append(DetHorizontalFlipAug(0.5))
    if rand_pad > 0:
        areas = 1.0, max(1.0, float(np.max(area_range)))
        pad = DetRandomPadAug(aspect_ratio_range, areas, max_attempts, pad_val)
        steps.append(DetRandomSelectAug(pad, skip_prob=1 - rand_pad))
    stretch = augmenters.ForceResizeAug((data_shape[2], data_shape[1]), inter_method)
    colors = augmenters.color_steps(
        mean, std, brightness, contrast, saturation, hue, pca_noise, rand_gray
    )
    return [*steps, *map(DetBorrowAug, [stretch, *colors])]
