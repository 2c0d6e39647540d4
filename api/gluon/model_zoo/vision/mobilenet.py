"""Networks of depthwise convolutions: Howard et al. 2017, and Sandler et al. 2018."""

from collections.abc import Callable
from functools import partial
from typing import Any

from symbind.gluon import nn
from symbind.gluon.block import Block, HybridBlock
from symbind.gluon.model_zoo.vision.parts import Classifier, chain, conv, named, relu, with_weights

MULTIPLIERS = (1.0, 0.75, 0.5, 0.25)

# The channels, the number of units and the first unit's stride, for each stage.
_STAGES = [(64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 2)]
_STAGES_V2 = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]


class RELU6(HybridBlock):
    """Clips to the range from 0 to 6."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.clip(x, 0, 6, name="relu6")


def _layer(activation: Callable[[], Block], *sizes: int, groups: int = 1) -> list[Block]:
    return [conv(*sizes, groups=groups), nn.BatchNorm(), activation()]


def _units(stages: list[tuple[int, int, int]], multiplier: float) -> list[tuple[int, int, int]]:
    """The channels before and after each unit, and its stride."""
    units, before = [], int(32 * multiplier)
    for channels, count, stride in stages:
        for number in range(count):
            units.append((before, before := int(channels * multiplier), 1 if number else stride))
    return units


class MobileNet(Classifier):
    """Depthwise and pointwise convolutions in turn. `multiplier` scales the channels."""

    def __init__(self, multiplier: float = 1.0, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = chain(*_layer(relu, int(32 * multiplier), 3, 2))
            for before, after, stride in _units(_STAGES, multiplier):
                self.features.add(
                    *_layer(relu, before, 3, stride, groups=before), *_layer(relu, after, 1)
                )
            self.features.add(nn.GlobalAvgPool2D(), nn.Flatten())
            self.output = nn.Dense(classes)


class LinearBottleneck(HybridBlock):
    """A depthwise convolution on `t` times the channels, with a shortcut where the shape stays."""

    def __init__(self, in_channels: int, channels: int, t: int, stride: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.use_shortcut, wide = stride == 1 and in_channels == channels, in_channels * t
        with self.name_scope():
            self.out = nn.HybridSequential()
            self.out.add(*_layer(RELU6, wide, 1), *_layer(RELU6, wide, 3, stride, groups=wide))
            self.out.add(conv(channels, 1), nn.BatchNorm())

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.elemwise_add(self.out(x), x) if self.use_shortcut else self.out(x)


class MobileNetV2(Classifier):
    """`LinearBottleneck`s. `multiplier` scales the channels."""

    def __init__(self, multiplier: float = 1.0, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)

        def features() -> list[Block]:
            blocks = _layer(RELU6, int(32 * multiplier), 3, 2)
            for number, (before, after, stride) in enumerate(_units(_STAGES_V2, multiplier)):
                blocks.append(LinearBottleneck(before, after, 6 if number else 1, stride))
            return [
                *blocks,
                *_layer(RELU6, int(1280 * max(multiplier, 1)), 1),
                nn.GlobalAvgPool2D(),
            ]

        def output() -> list[Block]:
            return [conv(classes, 1, prefix="pred_"), nn.Flatten()]

        with self.name_scope():
            self.features = named(nn.HybridSequential(prefix="features_"), features)
            self.output = named(nn.HybridSequential(prefix="output_"), output)


def get_mobilenet(multiplier: float, *args: Any, **kwargs: Any) -> Any:
    """A MobileNet."""
    return with_weights(
        f"mobilenet{float(multiplier)}", partial(MobileNet, multiplier), *args, **kwargs
    )


def get_mobilenet_v2(multiplier: float, *args: Any, **kwargs: Any) -> Any:
    """A MobileNetV2."""
    name = f"mobilenetv2_{float(multiplier)}"
    return with_weights(name, partial(MobileNetV2, multiplier), *args, **kwargs)
