"""Steps that change an image, for `ImageIter`. Each is called with an NDArray and returns one."""

import json
import math
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symbind import _pixels
from symbind.base import MXNetError
from symbind.graph.types import Array
from symbind.image import functions
from symbind.image.functions import Size, image_of, pixels_of
from symbind.ndarray import NDArray

_IMAGENET_MEAN = (123.68, 116.28, 103.53)
_IMAGENET_STD = (58.395, 57.12, 57.375)
_RGB_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.321], [0.211, -0.523, 0.311]])
_YIQ_TO_RGB = np.array([[1.0, 0.956, 0.621], [1.0, -0.272, -0.647], [1.0, -1.107, 1.705]])


class Described:
    """Keeps the keywords that `dumps` reports."""

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def dumps(self) -> Any:
        """The name and the settings, as JSON."""
        described = [type(self).__name__.lower(), self._kwargs]
        return json.dumps(described, default=lambda values: np.asarray(values).tolist())


class Augmenter(Described):
    """The base of augmenters. The keywords are what `dumps` reports."""

    def __call__(self, src: NDArray) -> NDArray:
        raise NotImplementedError


class SequentialAug(Augmenter):
    """Applies each of `ts` in turn."""

    def __init__(self, ts: Sequence[Augmenter]) -> None:
        super().__init__()
        self.ts = list(ts)

    def dumps(self) -> Any:
        return [type(self).__name__.lower(), [step.dumps() for step in self.ts]]

    def __call__(self, src: NDArray) -> NDArray:
        for step in self.ts:
            src = step(src)
        return src


class RandomOrderAug(SequentialAug):
    """Applies each of `ts`, in a new order every time."""

    def __call__(self, src: NDArray) -> NDArray:
        random.shuffle(self.ts)
        return super().__call__(src)


class _ToSize(Augmenter):
    def __init__(self, size: Any, interp: int = 2) -> None:
        super().__init__(size=size, interp=interp)
        self.size = size
        self.interp = interp


class ResizeAug(_ToSize):
    """Makes the shorter edge `size`."""

    def __call__(self, src: NDArray) -> NDArray:
        return functions.resize_short(src, self.size, self.interp)


class ForceResizeAug(_ToSize):
    """Stretches to `size`, a (width, height)."""

    def __call__(self, src: NDArray) -> NDArray:
        return functions.imresize(src, self.size[0], self.size[1], self.interp)


class CenterCropAug(_ToSize):
    """Applies `center_crop`."""

    def __call__(self, src: NDArray) -> NDArray:
        return functions.center_crop(src, self.size, self.interp)[0]


class RandomCropAug(_ToSize):
    """Applies `random_crop`."""

    def __call__(self, src: NDArray) -> NDArray:
        return functions.random_crop(src, self.size, self.interp)[0]


class RandomSizedCropAug(Augmenter):
    """Applies `random_size_crop`."""

    def __init__(self, size: Size, area: Any, ratio: Sequence[float], interp: int = 2) -> None:
        super().__init__(size=size, area=area, ratio=ratio, interp=interp)
        self.size, self.area, self.ratio, self.interp = size, area, ratio, interp

    def __call__(self, src: NDArray) -> NDArray:
        return functions.random_size_crop(src, self.size, self.area, self.ratio, self.interp)[0]


def _jittered(src: NDArray, change: Callable[[Array, float], Array], reach: float) -> NDArray:
    return image_of(change(pixels_of(src), 1 + random.uniform(-reach, reach)))


def _mixed(src: NDArray, matrix: Array) -> NDArray:
    """Each colour as a blend of the three, by a row of `matrix`."""
    if (pixels := pixels_of(src)).shape[2] != 3:
        raise MXNetError(f"This augmenter needs an RGB image, not one of shape {pixels.shape}")
    return image_of(pixels @ matrix.T.astype(np.float32))


class BrightnessJitterAug(Augmenter):
    """Multiplies by a factor within `brightness` of 1."""

    def __init__(self, brightness: float) -> None:
        super().__init__(brightness=brightness)
        self.brightness = brightness

    def __call__(self, src: NDArray) -> NDArray:
        return _jittered(src, _pixels.brighten, self.brightness)


class ContrastJitterAug(Augmenter):
    """Scales the distance from the image's mean grey, by a factor within `contrast` of 1."""

    def __init__(self, contrast: float) -> None:
        super().__init__(contrast=contrast)
        self.contrast = contrast

    def __call__(self, src: NDArray) -> NDArray:
        return _jittered(src, _pixels.stretch_contrast, self.contrast)


class SaturationJitterAug(Augmenter):
    """Scales each pixel's distance from its own grey, by a factor within `saturation` of 1."""

    def __init__(self, saturation: float) -> None:
        super().__init__(saturation=saturation)
        self.saturation = saturation

    def __call__(self, src: NDArray) -> NDArray:
        return _jittered(src, _pixels.stretch_saturation, self.saturation)


class HueJitterAug(Augmenter):
    """Turns colours about the grey axis, by up to `hue` half turns."""

    def __init__(self, hue: float) -> None:
        super().__init__(hue=hue)
        self.hue = hue

    def __call__(self, src: NDArray) -> NDArray:
        angle = math.pi * random.uniform(-self.hue, self.hue)
        cos, sin = math.cos(angle), math.sin(angle)
        turn = np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]])
        return _mixed(src, _YIQ_TO_RGB @ turn @ _RGB_TO_YIQ)


class ColorJitterAug(RandomOrderAug):
    """Jitters brightness, contrast and saturation, in a random order."""

    def __init__(self, brightness: float, contrast: float, saturation: float) -> None:
        kinds = BrightnessJitterAug, ContrastJitterAug, SaturationJitterAug
        steps = zip(kinds, (brightness, contrast, saturation), strict=True)
        super().__init__([kind(reach) for kind, reach in steps if reach > 0])


class LightingAug(Augmenter):
    """Adds noise along the principal components of colour. It draws on `numpy.random`."""

    def __init__(self, alphastd: float, eigval: Any, eigvec: Any) -> None:
        super().__init__(alphastd=alphastd, eigval=eigval, eigvec=eigvec)
        self.alphastd, self.eigval, self.eigvec = alphastd, eigval, eigvec

    def __call__(self, src: NDArray) -> NDArray:
        amounts = np.random.normal(0, self.alphastd, 3) * np.asarray(self.eigval)
        return image_of(pixels_of(src) + (np.asarray(self.eigvec) @ amounts).astype(np.float32))


class ColorNormalizeAug(Augmenter):
    """Applies `color_normalize`."""

    def __init__(self, mean: Any, std: Any) -> None:
        super().__init__(mean=mean, std=std)
        self.mean, self.std = mean, std

    def __call__(self, src: NDArray) -> NDArray:
        normalized: NDArray = functions.color_normalize(src, self.mean, self.std)
        return normalized


class _ByChance(Augmenter):
    def __init__(self, p: float) -> None:
        super().__init__(p=p)
        self.p = p


class RandomGrayAug(_ByChance):
    """Makes all three channels grey, with probability `p`."""

    def __call__(self, src: NDArray) -> NDArray:
        return _mixed(src, np.array([[0.21, 0.72, 0.07]] * 3)) if random.random() < self.p else src


class HorizontalFlipAug(_ByChance):
    """Swaps left and right, with probability `p`."""

    def __call__(self, src: NDArray) -> NDArray:
        return image_of(pixels_of(src)[:, ::-1]) if random.random() < self.p else src


class CastAug(Augmenter):
    """Changes the element type."""

    def __init__(self, typ: Any = "float32") -> None:
        super().__init__(type=np.dtype(typ).name)
        self.typ = typ

    def __call__(self, src: NDArray) -> NDArray:
        return image_of(pixels_of(src).astype(self.typ))


def CreateAugmenter(
    data_shape: Sequence[int],
    resize: int = 0,
    rand_crop: bool = False,
    rand_resize: bool = False,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    hue: float = 0,
    pca_noise: float = 0,
    rand_gray: float = 0,
    inter_method: int = 2,
) -> list[Augmenter]:
    """The steps to a float32 image of `data_shape`. A `mean` or `std` of True is ImageNet's."""
    size = data_shape[2], data_shape[1]
    crop: Augmenter = (RandomCropAug if rand_crop else CenterCropAug)(size, inter_method)
    if rand_resize:
        crop = RandomSizedCropAug(size, 0.08, (3 / 4, 4 / 3), inter_method)
    steps = [
        (resize > 0, ResizeAug(resize, inter_method)),
        (True, crop),
        (rand_mirror, HorizontalFlipAug(0.5)),
    ]
    colors = color_steps(mean, std, brightness, contrast, saturation, hue, pca_noise, rand_gray)
    return [step for is_wanted, step in steps if is_wanted] + colors


def color_steps(
    mean: Any,
    std: Any,
    brightness: float,
    contrast: float,
    saturation: float,
    hue: float,
    pca_noise: float,
    rand_gray: float,
) -> list[Augmenter]:
    """The steps that follow those which move pixels."""
    mean, std = statistics(mean, std)
    steps = [
        (True, CastAug()),
        (brightness or contrast or saturation, ColorJitterAug(brightness, contrast, saturation)),
        (hue, HueJitterAug(hue)),
        (pca_noise > 0, LightingAug(pca_noise, _pixels.EIGENVALUES, _pixels.EIGENVECTORS)),
        (rand_gray > 0, RandomGrayAug(rand_gray)),
        (mean is not None or std is not None, ColorNormalizeAug(mean, std)),
    ]
    return [step for is_wanted, step in steps if is_wanted]


def statistics(mean: Any, std: Any) -> tuple[Any, Any]:
    """True stands for ImageNet's, and False for none."""
    return _statistic(mean, _IMAGENET_MEAN), _statistic(std, _IMAGENET_STD)


def _statistic(given: Any, of_imagenet: Sequence[float]) -> Any:
    if isinstance(given, bool):
        return np.array(of_imagenet, np.float32) if given else None
    return given
