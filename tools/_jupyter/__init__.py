"""Has notebooks show symbols and executors as pictures, of which those classes know nothing."""

from types import ModuleType
from typing import Any


def extend_symbols(module: ModuleType) -> None:
    module.Symbol._repr_html_ = _diagram


def extend_executors(module: ModuleType) -> None:
    module.GraphExecutor._repr_html_ = _summary


def _diagram(symbol: Any) -> str:
    from symbind.visualization import diagram

    return diagram(symbol).html


def _summary(executor: Any) -> str:
    from symbind.visualization import summary

    return summary(executor).html
