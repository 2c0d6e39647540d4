"""Plain networks: AlexNet (Krizhevsky et al. 2012) and VGG (Simonyan and Zisserman 2014)."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from symbind import initializer
from symbind.gluon import nn
from symbind.gluon._errors import check_choice
from symbind.gluon.block import Block
from symbind.gluon.model_zoo.vision.parts import Classifier, chain, conv, relu, with_weights

STAGES = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}


def _hidden_layers(**options: Any) -> list[Block]:
    return [x for _ in range(2) for x in (nn.Dense(4096, "relu", **options), nn.Dropout(0.5))]


class AlexNet(Classifier):
    """Five convolutions and three dense layers."""

    def __init__(self, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        layer, pool = partial(conv, use_bias=True, activation="relu"), partial(nn.MaxPool2D, 3, 2)
        with self.name_scope():
            self.features = chain(layer(64, 11, 4, 2), pool(), layer(192, 5), pool())
            self.features.add(layer(384, 3), layer(256, 3), layer(256, 3), pool())
            self.features.add(nn.Flatten(), *_hidden_layers())
            self.output = nn.Dense(classes)


class VGG(Classifier):
    """Stages of `layers` 3 x 3 convolutions with `filters` channels, and three dense layers."""

    def __init__(
        self,
        layers: Sequence[int],
        filters: Sequence[int],
        classes: int = 1000,
        batch_norm: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        init = initializer.Xavier("gaussian", "out", 2)
        with self.name_scope():
            self.features = chain()
            for count, width in zip(layers, filters, strict=True):
                for _ in range(count):
                    self.features.add(conv(width, 3, use_bias=True, weight_initializer=init))
                    self.features.add(*[nn.BatchNorm(), relu()] if batch_norm else [relu()])
                self.features.add(nn.MaxPool2D())
            self.features.add(*_hidden_layers(weight_initializer="normal"))
            self.output = nn.Dense(classes, weight_initializer="normal")


def get_vgg(num_layers: int, *args: Any, **kwargs: Any) -> Any:
    """A VGG of 11, 13, 16 or 19 layers."""
    check_choice("num_layers", num_layers, *STAGES)
    name = f"vgg{num_layers}{'_bn' * bool(kwargs.get('batch_norm'))}"
    make = partial(VGG, STAGES[num_layers], (64, 128, 256, 512, 512))
    return with_weights(name, make, *args, **kwargs)
