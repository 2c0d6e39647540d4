"""What the architectures share. Their nesting decides the names in files of weights."""

from collections.abc import Callable
from typing import Any

from symbind.formats.files import PathName
from symbind.gluon import nn
from symbind.gluon.block import Block, HybridBlock
from symbind.gluon.contrib.nn import HybridConcurrent
from symbind.gluon.model_zoo.model_store import get_model_file
from symbind.gluon.parameter.single import Contexts


class Classifier(HybridBlock):
    """`output(features(x))`, for images of (batch, 3, height, width)."""

    features: Any
    output: Any

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return self.output(self.features(x))


def chain(*blocks: Block) -> nn.HybridSequential:
    sequence = nn.HybridSequential(prefix="")
    sequence.add(*blocks)
    return sequence


def side_by_side(*blocks: Block) -> HybridConcurrent:
    branches = HybridConcurrent(axis=1, prefix="")
    branches.add(*blocks)
    return branches


def named(group: nn.HybridSequential, make: Callable[[], list[Any]]) -> nn.HybridSequential:
    """`group`, with the blocks that `make` gives under its name scope."""
    with group.name_scope():
        group.add(*make())
    return group


def conv(channels: int, kernel: Any, stride: int = 1, pad: Any = None, **options: Any) -> Block:
    """With no bias, and by default padded so that a stride of 1 keeps the size."""
    if pad is None:
        pad = kernel // 2 if isinstance(kernel, int) else [taps // 2 for taps in kernel]
    layer: Block = nn.Conv2D(channels, kernel, stride, pad, **{"use_bias": False} | options)
    return layer


def relu() -> Block:
    return nn.Activation("relu")


def stem(channels: int) -> list[Block]:
    return [conv(channels, 7, 2), nn.BatchNorm(), relu(), nn.MaxPool2D(3, 2, 1)]


def with_weights(
    name: str,
    make: Callable[..., Classifier],
    pretrained: bool = False,
    ctx: Contexts = None,
    root: PathName | None = None,
    **kwargs: Any,
) -> Any:
    """`make(**kwargs)`; if it is to be `pretrained`, with the weights of this name in `root`."""
    net = make(**kwargs)
    if pretrained:
        net.load_parameters(get_model_file(name, root), ctx)
    return net
