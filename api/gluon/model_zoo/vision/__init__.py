"""Image classifiers by name, such as `resnet18_v1(classes=10)`.

With `pretrained=True`, weights are read from the folder `root`, by default `~/.mxnet/models`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from symbind.base import did_you_mean
from symbind.base.errors import BadValue
from symbind.gluon.model_zoo.vision import densenet, inception, mobilenet, resnet, squeezenet, vgg
from symbind.gluon.model_zoo.vision.densenet import DenseNet, get_densenet
from symbind.gluon.model_zoo.vision.inception import Inception3
from symbind.gluon.model_zoo.vision.mobilenet import (
    MobileNet,
    MobileNetV2,
    get_mobilenet,
    get_mobilenet_v2,
)
from symbind.gluon.model_zoo.vision.parts import with_weights
from symbind.gluon.model_zoo.vision.resnet import (
    BasicBlockV1,
    BasicBlockV2,
    BottleneckV1,
    BottleneckV2,
    ResNetV1,
    ResNetV2,
    get_resnet,
)
from symbind.gluon.model_zoo.vision.squeezenet import SqueezeNet, get_squeezenet
from symbind.gluon.model_zoo.vision.vgg import VGG, AlexNet, get_vgg

__all__ = [
    "VGG",
    "AlexNet",
    "BasicBlockV1",
    "BasicBlockV2",
    "BottleneckV1",
    "BottleneckV2",
    "DenseNet",
    "Inception3",
    "MobileNet",
    "MobileNetV2",
    "ResNetV1",
    "ResNetV2",
    "SqueezeNet",
    "get_mobilenet",
    "get_mobilenet_v2",
    "get_model",
    "get_resnet",
    "get_vgg",
]

_MODELS: dict[str, Callable[..., Any]] = {
    "alexnet": partial(with_weights, "alexnet", AlexNet),
    "inceptionv3": partial(with_weights, "inceptionv3", Inception3),
    **{f"densenet{n}": partial(get_densenet, n) for n in densenet.SIZES},
    **{f"mobilenet{m}": partial(get_mobilenet, m) for m in mobilenet.MULTIPLIERS},
    **{f"mobilenetv2_{m}": partial(get_mobilenet_v2, m) for m in mobilenet.MULTIPLIERS},
    **{f"resnet{n}_v{v}": partial(get_resnet, v, n) for n in resnet.STAGES for v in (1, 2)},
    **{f"squeezenet{v}": partial(get_squeezenet, v) for v in squeezenet.SIZES},
    **{f"vgg{n}": partial(get_vgg, n) for n in vgg.STAGES},
    **{f"vgg{n}_bn": partial(get_vgg, n, batch_norm=True) for n in vgg.STAGES},
}


def get_model(name: str, **kwargs: Any) -> Any:
    """The model of a name, such as "resnet18_v1" or "mobilenetv2_0.5"."""
    if name.lower() not in _MODELS:
        hint = did_you_mean(name.lower(), _MODELS) or f" Known: {', '.join(_MODELS)}."
        raise BadValue(f"There is no model called {name!r}.{hint}")
    return _MODELS[name.lower()](**kwargs)


# Each is also a function here, such as `mobilenet_v2_0_5`, and in the module of its family.
for _name, _make in _MODELS.items():
    _function = _name.replace(".", "_").replace("netv", "net_v").replace("nv3", "n_v3")
    _make.__doc__ = "The network of this name, with the options of `get_model`."
    globals()[_function] = _make
    __all__ += [_function]
    for _family in (densenet, inception, mobilenet, resnet, squeezenet, vgg):
        if _name.startswith(_family.__name__.rpartition(".")[2]):
            setattr(_family, _function, _make)
