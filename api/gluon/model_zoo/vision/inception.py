"""Inception, version 3 (Szegedy et al. 2015), for images of 299 x 299."""

from collections.abc import Callable
from functools import partial
from typing import Any

from symbind.gluon import nn
from symbind.gluon.block import Block
from symbind.gluon.contrib.nn import HybridConcurrent
from symbind.gluon.model_zoo.vision.parts import Classifier, chain, conv, named, relu, side_by_side

_WIDE, _TALL = (1, 7), (7, 1)


class Inception3(Classifier):
    """Modules of several branches, whose outputs are joined."""

    def __init__(self, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        modules: dict[str, Callable[[], list[Block]]] = {
            **{f"A{n}": partial(_a, pooled) for n, pooled in enumerate((32, 64, 64), 1)},
            "B": _b,
            **{f"C{n}": partial(_c, width) for n, width in enumerate((128, 160, 160, 192), 1)},
            "D": _d,
            "E1": _e,
            "E2": _e,
        }
        with self.name_scope():
            self.features = chain(
                _halving(32), _layer(32, 3, 1, 0), _layer(64, 3), nn.MaxPool2D(3, 2)
            )
            self.features.add(_layer(80, 1), _layer(192, 3, 1, 0), nn.MaxPool2D(3, 2))
            for name, branches in modules.items():
                self.features.add(named(HybridConcurrent(axis=1, prefix=f"{name}_"), branches))
            self.features.add(nn.AvgPool2D(8), nn.Dropout(0.5))
            self.output = nn.Dense(classes)


def _layer(*sizes: Any) -> Block:
    return chain(conv(*sizes), nn.BatchNorm(epsilon=0.001), relu())


def _halving(channels: int) -> Block:
    return _layer(channels, 3, 2, 0)


def _branch(*layers: tuple[Any, ...]) -> Block:
    return chain(*(_layer(*sizes) for sizes in layers))


def _pooled(channels: int) -> Block:
    return chain(nn.AvgPool2D(3, 1, 1), _layer(channels, 1))


def _a(pooled: int) -> list[Block]:
    return [
        _branch((64, 1)),
        _branch((48, 1), (64, 5)),
        _branch((64, 1), (96, 3), (96, 3)),
        _pooled(pooled),
    ]


def _b() -> list[Block]:
    return [
        _branch((384, 3, 2, 0)),
        _branch((64, 1), (96, 3), (96, 3, 2, 0)),
        chain(nn.MaxPool2D(3, 2)),
    ]


def _c(width: int) -> list[Block]:
    return [
        _branch((192, 1)),
        _branch((width, 1), (width, _WIDE), (192, _TALL)),
        _branch((width, 1), (width, _TALL), (width, _WIDE), (width, _TALL), (192, _WIDE)),
        _pooled(192),
    ]


def _d() -> list[Block]:
    return [
        _branch((192, 1), (320, 3, 2, 0)),
        _branch((192, 1), (192, _WIDE), (192, _TALL), (192, 3, 2, 0)),
        chain(nn.MaxPool2D(3, 2)),
    ]


def _e() -> list[Block]:
    def forked(*layers: tuple[Any, ...]) -> Block:
        return chain(_branch(*layers), side_by_side(_branch((384, (1, 3))), _branch((384, (3, 1)))))

    return [_branch((320, 1)), forked((384, 1)), forked((448, 1), (384, 3)), _pooled(192)]
