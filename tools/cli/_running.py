"""The options that choose where a model runs, and the executor that they ask for."""

import argparse
from collections.abc import Mapping

from symbind._export.network import Network
from symbind.compiler import make_target
from symbind.engine import ENGINE_NAMES
from symbind.graph.types import Array
from symbind.ndarray import array, zeros
from symbind.runtime.context import cpu
from symbind.runtime.executor import GraphExecutor
from symbind.runtime.plan import Plan


def add_running_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--target", help="cpu, ref or a plug-in (default: SYMBIND_TARGET, or cpu)")
    parser.add_argument("--engine", choices=ENGINE_NAMES, help="default: MXNET_ENGINE_TYPE")


def bind(
    network: Network, inputs: Mapping[str, Array], target: str | None, engine: str | None
) -> GraphExecutor:
    """An executor for inference, with its weights and inputs in place."""
    graph, values = network.graph, {**network.weights, **inputs}
    types = {name: graph.type_of(port) for name, port in graph.variables.items()}
    arrays = {
        name: array(values[name], dtype=t.dtype)
        if name in values
        else zeros(t.shape, dtype=t.dtype)
        for name, t in types.items()
    }
    plan = Plan(graph, {}, make_target(target), frozenset(network.weights))
    return GraphExecutor(plan, cpu(), arrays, {}, {}, engine=engine)
