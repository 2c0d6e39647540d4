"""Has notebooks show symbols and executors as pictures, of which those classes know nothing."""

from symbind.runtime.executor import GraphExecutor
from symbind.symbol import Symbol


def install() -> None:
    Symbol._repr_html_ = _diagram  # type: ignore[attr-defined]
    GraphExecutor._repr_html_ = _summary  # type: ignore[attr-defined]


def _diagram(symbol: Symbol) -> str:
    from symbind.visualization import diagram

    return diagram(symbol).html


def _summary(executor: GraphExecutor) -> str:
    from symbind.visualization import summary

    return summary(executor).html
