"""Blocks that change an image of (height, width, channels). A size may be (width, height)."""

import random
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from symbind import image
from symbind.gluon._errors import Mismatch
from symbind.gluon.block import Block, HybridBlock
from symbind.gluon.nn import Sequential
from symbind.gluon.nn.conv_layers import Sizes, per_axis

__all__ = [
    "Cast",
    "CenterCrop",
    "Compose",
    "CropResize",
    "Normalize",
    "RandomApply",
    "RandomBrightness",
    "RandomColorJitter",
    "RandomContrast",
    "RandomFlipLeftRight",
    "RandomFlipTopBottom",
    "RandomHue",
    "RandomLighting",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSaturation",
    "Resize",
    "Rotate",
    "ToTensor",
]


class Compose(Sequential):
    """Several transforms in turn."""

    def __init__(self, transforms: Iterable[Any]) -> None:
        super().__init__()
        self.add(*transforms)

    def _emptied(self) -> "Compose":
        return Compose([])


class RandomApply(Sequential):
    """A transform, or a list of them, with the chance `p`."""

    def __init__(self, transforms: Any, p: float = 0.5) -> None:
        super().__init__()
        self.transforms = Compose(transforms) if isinstance(transforms, list) else transforms
        self.p = p

    def forward(self, x: Any) -> Any:
        return self.transforms(x) if random.random() < self.p else x


class Cast(HybridBlock):
    """Converts to an element type."""

    def __init__(self, dtype: Any = "float32") -> None:
        super().__init__()
        self._dtype = dtype

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.cast(x, dtype=self._dtype)


class _Operator(HybridBlock):
    """An operator of `F.image`, with fixed attributes."""

    _operator: ClassVar[str]

    def __init__(self, **attrs: Any) -> None:
        super().__init__()
        self._attrs = attrs

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return getattr(F.image, self._operator)(x, **self._attrs)


class ToTensor(_Operator):
    """Pixels from 0 to 255, as float32 from 0 to 1 with the channels first."""

    _operator = "to_tensor"


class Normalize(_Operator):
    """`(x - mean) / std` for each channel, after `ToTensor`."""

    _operator = "normalize"

    def __init__(self, mean: Any = 0.0, std: Any = 1.0) -> None:
        super().__init__(mean=mean, std=std)


class Resize(_Operator):
    """Resizes. With `keep_ratio`, one number is the size of the shorter edge."""

    _operator = "resize"

    def __init__(self, size: Sizes, keep_ratio: bool = False, interpolation: int = 1) -> None:
        super().__init__(size=size, keep_ratio=keep_ratio, interp=interpolation)


class CropResize(_Operator):
    """Cuts out a fixed region, and resizes it if there is a `size`."""

    _operator = "crop"

    def __init__(
        self,
        x: int,
        y: int,
        width: int,
        height: int,
        size: Sizes | None = None,
        interpolation: int | None = None,
    ) -> None:
        super().__init__(x=x, y=y, width=width, height=height)
        self._size, self._interpolation = size, interpolation

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        part = super().hybrid_forward(F, x)
        return (
            F.image.resize(part, size=self._size, interp=self._interpolation)
            if self._size
            else part
        )


class RandomFlipLeftRight(_Operator):
    """Mirrors half of the images."""

    _operator = "random_flip_left_right"


class RandomFlipTopBottom(_Operator):
    """Turns half of the images upside down."""

    _operator = "random_flip_top_bottom"


class RandomBrightness(_Operator):
    """Scales the brightness by a factor within `brightness` of 1."""

    _operator = "random_brightness"

    def __init__(self, brightness: float) -> None:
        super().__init__(**_around_one(brightness))


class RandomContrast(_Operator):
    """Scales the contrast by a factor within `contrast` of 1."""

    _operator = "random_contrast"

    def __init__(self, contrast: float) -> None:
        super().__init__(**_around_one(contrast))


class RandomSaturation(_Operator):
    """Scales the saturation by a factor within `saturation` of 1."""

    _operator = "random_saturation"

    def __init__(self, saturation: float) -> None:
        super().__init__(**_around_one(saturation))


class RandomHue(_Operator):
    """Moves the hue by up to `hue` of a full turn."""

    _operator = "random_hue"

    def __init__(self, hue: float) -> None:
        super().__init__(**_around_one(hue))


class RandomColorJitter(_Operator):
    """Changes brightness, contrast, saturation and hue at random."""

    _operator = "random_color_jitter"

    def __init__(
        self, brightness: float = 0, contrast: float = 0, saturation: float = 0, hue: float = 0
    ) -> None:
        super().__init__(brightness=brightness, contrast=contrast, saturation=saturation, hue=hue)


class RandomLighting(_Operator):
    """Adds noise of strength `alpha` along the principal colours of photographs."""

    _operator = "random_lighting"

    def __init__(self, alpha: float) -> None:
        super().__init__(alpha_std=alpha)


def _around_one(reach: float) -> dict[str, float]:
    return {"min_factor": max(0, 1 - reach), "max_factor": 1 + reach}


class CenterCrop(Block):
    """Cuts out the middle. An image that is too small is enlarged."""

    def __init__(self, size: Sizes, interpolation: int = 1) -> None:
        super().__init__()
        self._args = per_axis("size", size, 2), interpolation

    def forward(self, x: Any) -> Any:
        return image.center_crop(x, *self._args)[0]


class RandomResizedCrop(Block):
    """Cuts out a share of the area within `scale`, with sides within `ratio`, and resizes it."""

    def __init__(
        self,
        size: Sizes,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: int = 1,
    ) -> None:
        super().__init__()
        self._args = per_axis("size", size, 2), scale, ratio, interpolation

    def forward(self, x: Any) -> Any:
        return image.random_size_crop(x, *self._args)[0]


class Rotate(Block):
    """Rotates after `ToTensor`. `zoom_in` shows no padding, and `zoom_out` all the image."""

    def __init__(
        self, rotation_degrees: Any, zoom_in: bool = False, zoom_out: bool = False
    ) -> None:
        super().__init__()
        self._args = rotation_degrees, zoom_in, zoom_out

    def forward(self, x: Any) -> Any:
        return image.imrotate(x, *self._args)


class RandomRotation(Block):
    """`Rotate`, by an angle within `angle_limits`, with the chance `rotate_with_proba`."""

    def __init__(
        self,
        angle_limits: tuple[float, float],
        zoom_in: bool = False,
        zoom_out: bool = False,
        rotate_with_proba: float = 1.0,
    ) -> None:
        super().__init__()
        if angle_limits[0] >= angle_limits[1] or not 0 <= rotate_with_proba <= 1:
            raise Mismatch("angle_limits must rise, and rotate_with_proba be from 0 to 1")
        self._args, self._chance = (angle_limits, zoom_in, zoom_out), rotate_with_proba

    def forward(self, x: Any) -> Any:
        return image.random_rotate(x, *self._args) if np.random.random() < self._chance else x
