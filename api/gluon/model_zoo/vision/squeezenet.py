"""SqueezeNet (Iandola et al. 2016)."""

from functools import partial
from typing import Any

from symbind.gluon import nn
from symbind.gluon._errors import check_choice
from symbind.gluon.block import Block
from symbind.gluon.model_zoo.vision.parts import (
    Classifier,
    chain,
    conv,
    relu,
    side_by_side,
    with_weights,
)

# The first convolution's channels and kernel; and after each pooling, what its modules squeeze to.
SIZES = {
    "1.0": (96, 7, [(16, 16, 32), (32, 48, 48, 64), (64,)]),
    "1.1": (64, 3, [(16, 16), (32, 32), (48, 48, 64, 64)]),
}


class SqueezeNet(Classifier):
    """Modules that squeeze the channels, and then expand them eightfold."""

    def __init__(self, version: str, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_choice("version", version, *SIZES)
        channels, kernel, stages = SIZES[version]
        with self.name_scope():
            self.features = chain(conv(channels, kernel, 2, 0, use_bias=True), relu())
            for stage in stages:
                self.features.add(nn.MaxPool2D(3, 2, ceil_mode=True), *map(_fire, stage))
            self.features.add(nn.Dropout(0.5))
            self.output = _layer(classes, 1)
            self.output.add(nn.AvgPool2D(13), nn.Flatten())


def _layer(channels: int, kernel: int) -> nn.HybridSequential:
    return chain(conv(channels, kernel, use_bias=True), relu())


def _fire(width: int) -> Block:
    return chain(_layer(width, 1), side_by_side(_layer(4 * width, 1), _layer(4 * width, 3)))


def get_squeezenet(version: str, *args: Any, **kwargs: Any) -> Any:
    """SqueezeNet "1.0" or "1.1"."""
    return with_weights(f"squeezenet{version}", partial(SqueezeNet, version), *args, **kwargs)
