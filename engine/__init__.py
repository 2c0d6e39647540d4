"""The dependency engine: it runs operations in the order that their variables demand.

Per variable, in push order, reads overlap and writes are exclusive. See docs/engine.md.
"""

from collections.abc import Callable
from typing import Any

from symbind.engine.engines import (
    ENGINE_NAMES,
    Engine,
    NaiveEngine,
    ThreadedEngine,
    ThreadedEnginePerDevice,
    bulk,
    call,
    delete_operator,
    delete_variable,
    get,
    new_variable,
    peek,
    set_bulk_size,
    use,
    wait_for_all,
    wait_for_var,
)
from symbind.engine.operation import Operation, Watch
from symbind.engine.ordering import Variable
from symbind.engine.scheduler import Completion
from symbind.engine.task_graph import TaskGraph

__all__ = [
    "ENGINE_NAMES",
    "Completion",
    "Engine",
    "NaiveEngine",
    "Operation",
    "TaskGraph",
    "ThreadedEngine",
    "ThreadedEnginePerDevice",
    "Variable",
    "Watch",
    "bulk",
    "call",
    "delete_operator",
    "delete_variable",
    "get",
    "new_operator",
    "new_variable",
    "peek",
    "push",
    "push_async",
    "push_operator",
    "set_bulk_size",
    "use",
    "wait_for_all",
    "wait_for_var",
]

new_operator = Operation


def push(body: Callable[[], object] | TaskGraph, *variables: Any, **options: Any) -> None:
    """`Engine.push`, on the current engine."""
    get().push(body, *variables, **options)


def push_async(body: Callable[[Completion], object], *variables: Any, **options: Any) -> None:
    """`Engine.push_async`, on the current engine."""
    get().push_async(body, *variables, **options)


def push_operator(operation: Operation, *, priority: int = 0, nbytes: int = 0) -> None:
    """`Engine.push_operator`, on the current engine."""
    get().push_operator(operation, priority=priority, nbytes=nbytes)
