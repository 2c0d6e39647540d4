"""Optimizers. The built-in ones update all of a model's weights in one compiled operation."""

from symbind.optimizer.builtin import (
    FTML,
    LAMB,
    NAG,
    SGD,
    AdaDelta,
    AdaGrad,
    Adam,
    Adamax,
    Ftrl,
    Nadam,
    RMSProp,
    Signum,
    ccSGD,
)
from symbind.optimizer.contrib import GroupAdaGrad
from symbind.optimizer.large_scale import DCASGD, LARS, LBSGD
from symbind.optimizer.optimizer import Optimizer, create, register
from symbind.optimizer.plain import SGLD, Test
from symbind.optimizer.updater import Updater, get_updater

__all__ = [
    "DCASGD",
    "FTML",
    "LAMB",
    "LARS",
    "LBSGD",
    "NAG",
    "SGD",
    "SGLD",
    "AdaDelta",
    "AdaGrad",
    "Adam",
    "Adamax",
    "Ftrl",
    "GroupAdaGrad",
    "Nadam",
    "Optimizer",
    "RMSProp",
    "Signum",
    "Test",
    "Updater",
    "ccSGD",
    "create",
    "get_updater",
    "register",
]
