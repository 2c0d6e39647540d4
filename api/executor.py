"""Executors, which `Symbol.bind` and `Symbol.simple_bind` make."""

from symbind.runtime.executor import GraphExecutor

Executor = GraphExecutor

__all__ = ["Executor", "GraphExecutor"]
