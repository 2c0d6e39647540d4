"""Residual networks: He et al. 2015 (version 1) and 2016 (version 2, which activates first)."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from symbind.gluon import nn
from symbind.gluon._errors import check_choice
from symbind.gluon.block import HybridBlock
from symbind.gluon.model_zoo.vision.parts import (
    Classifier,
    chain,
    conv,
    named,
    relu,
    stem,
    with_weights,
)

STAGES = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}

Convolutions = list[tuple[int, int, int]]  # the channels, kernel and stride of each


class _UnitV1(HybridBlock):
    def __init__(
        self,
        channels: int,
        stride: int,
        downsample: bool = False,
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.body = chain()
        for width, kernel, step in self._convolutions(channels, stride):
            if len(self.body):
                self.body.add(relu())
            self.body.add(conv(width, kernel, step, use_bias=kernel == 1), nn.BatchNorm())
        self.downsample = (
            chain(conv(channels, 1, stride, in_channels=in_channels), nn.BatchNorm())
            if downsample
            else None
        )

    def _convolutions(self, channels: int, stride: int) -> Convolutions:
        raise NotImplementedError

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        change = self.body(x)
        shortcut = x if self.downsample is None else self.downsample(x)
        return F.Activation(shortcut + change, act_type="relu")


class _UnitV2(HybridBlock):
    def __init__(
        self,
        channels: int,
        stride: int,
        downsample: bool = False,
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._depth = len(convolutions := self._convolutions(channels, stride))
        for number, sizes in enumerate(convolutions, 1):
            setattr(self, f"bn{number}", nn.BatchNorm())
            setattr(self, f"conv{number}", conv(*sizes))
        self.downsample = conv(channels, 1, stride, in_channels=in_channels) if downsample else None

    def _convolutions(self, channels: int, stride: int) -> Convolutions:
        raise NotImplementedError

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        shortcut = x
        for number in range(1, self._depth + 1):
            x = F.Activation(getattr(self, f"bn{number}")(x), act_type="relu")
            if number == 1 and self.downsample is not None:
                shortcut = self.downsample(x)
            x = getattr(self, f"conv{number}")(x)
        return x + shortcut


class BasicBlockV1(_UnitV1):
    """Two 3 x 3 convolutions, and a shortcut."""

    def _convolutions(self, channels: int, stride: int) -> Convolutions:
        return [(channels, 3, stride), (channels, 3, 1)]


class BottleneckV1(_UnitV1):
    """A narrow 3 x 3 convolution between two of 1 x 1, and a shortcut."""

    def _convolutions(self, channels: int, stride: int) -> Convolutions:
        return [(channels // 4, 1, stride), (channels // 4, 3, 1), (channels, 1, 1)]


class BasicBlockV2(_UnitV2):
    """`BasicBlockV1`, with normalization and ReLU before each convolution."""

    def _convolutions(self, channels: int, stride: int) -> Convolutions:
        return [(channels, 3, stride), (channels, 3, 1)]


class BottleneckV2(_UnitV2):
    """`BottleneckV1`, with normalization and ReLU before each convolution."""

    def _convolutions(self, channels: int, stride: int) -> Convolutions:
        return [(channels // 4, 1, 1), (channels // 4, 3, stride), (channels, 1, 1)]


class ResNetV1(Classifier):
    """Stages of `layers` units, after a stem of `channels[0]`, which is small for a `thumbnail`."""

    _activates_first = False

    def __init__(
        self,
        block: Any,
        layers: Sequence[int],
        channels: Sequence[int],
        classes: int = 1000,
        thumbnail: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = chain()
            if self._activates_first:
                self.features.add(nn.BatchNorm(scale=False, center=False))
            self.features.add(*[conv(channels[0], 3)] if thumbnail else stem(channels[0]))
            stages = zip(layers, channels[:-1], channels[1:], strict=True)
            for number, (count, before, width) in enumerate(stages, 1):
                units = partial(_units, block, count, before, width, 1 if number == 1 else 2)
                self.features.add(named(nn.HybridSequential(prefix=f"stage{number}_"), units))
            if self._activates_first:
                self.features.add(nn.BatchNorm(), relu(), nn.GlobalAvgPool2D(), nn.Flatten())
            else:
                self.features.add(nn.GlobalAvgPool2D())
            self.output = nn.Dense(classes, in_units=channels[-1])


class ResNetV2(ResNetV1):
    """`ResNetV1`, for units that activate first."""

    _activates_first = True


def _units(block: Any, count: int, before: int, width: int, stride: int) -> list[Any]:
    first = block(width, stride, width != before, in_channels=before, prefix="")
    return [
        first,
        *(block(width, 1, False, in_channels=width, prefix="") for _ in range(count - 1)),
    ]


def get_resnet(version: int, num_layers: int, *args: Any, **kwargs: Any) -> Any:
    """A ResNet of 18, 34, 50, 101 or 152 layers."""
    check_choice("version", version, 1, 2)
    check_choice("num_layers", num_layers, *STAGES)
    is_deep = num_layers >= 50
    kinds: Any = (BottleneckV1, BottleneckV2) if is_deep else (BasicBlockV1, BasicBlockV2)
    channels = [64, *(width * (4 if is_deep else 1) for width in (64, 128, 256, 512))]
    make = partial(
        (ResNetV1, ResNetV2)[version - 1], kinds[version - 1], STAGES[num_layers], channels
    )
    return with_weights(f"resnet{num_layers}_v{version}", make, *args, **kwargs)
