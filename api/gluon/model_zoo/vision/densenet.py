"""Densely connected networks (Huang et al. 2016)."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from symbind.gluon import nn
from symbind.gluon._errors import check_choice
from symbind.gluon.block import Block
from symbind.gluon.contrib.nn import Identity
from symbind.gluon.model_zoo.vision.parts import (
    Classifier,
    chain,
    conv,
    named,
    relu,
    side_by_side,
    stem,
    with_weights,
)

# The stem's channels, those that each layer adds, and the layers of each stage.
SIZES = {
    121: (64, 32, (6, 12, 24, 16)),
    161: (96, 48, (6, 12, 36, 24)),
    169: (64, 32, (6, 12, 32, 32)),
    201: (64, 32, (6, 12, 48, 32)),
}


class DenseNet(Classifier):
    """Each layer adds `growth_rate` channels to its input, and each stage's end halves them."""

    def __init__(
        self,
        num_init_features: int,
        growth_rate: int,
        block_config: Sequence[int],
        bn_size: int = 4,
        dropout: float = 0,
        classes: int = 1000,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)

        def layer() -> Block:
            news = chain(*_activated(bn_size * growth_rate, 1), *_activated(growth_rate, 3))
            news.add(*[nn.Dropout(dropout)] if dropout else [])
            return side_by_side(Identity(), news)

        def layers(count: int) -> list[Block]:
            return [layer() for _ in range(count)]

        with self.name_scope():
            self.features, width = chain(*stem(num_init_features)), num_init_features
            for number, count in enumerate(block_config, 1):
                if number > 1:
                    width //= 2
                    self.features.add(chain(*_activated(width, 1), nn.AvgPool2D()))
                stage = nn.HybridSequential(prefix=f"stage{number}_")
                self.features.add(named(stage, partial(layers, count)))
                width += count * growth_rate
            self.features.add(nn.BatchNorm(), relu(), nn.AvgPool2D(7), nn.Flatten())
            self.output = nn.Dense(classes)


def _activated(channels: int, kernel: int) -> list[Block]:
    return [nn.BatchNorm(), relu(), conv(channels, kernel)]


def get_densenet(num_layers: int, *args: Any, **kwargs: Any) -> Any:
    """A DenseNet of 121, 161, 169 or 201 layers."""
    check_choice("num_layers", num_layers, *SIZES)
    return with_weights(
        f"densenet{num_layers}", partial(DenseNet, *SIZES[num_layers]), *args, **kwargs
    )
