"""The options that choose where a model runs, and the session that they ask for."""

import argparse
from collections.abc import Mapping

from symbind._export.network import Network
from symbind.cli._inputs import Declared
from symbind.compiler import Target
from symbind.engine import ENGINE_NAMES
from symbind.runtime.buffer import Buffer
from symbind.runtime.context import cpu
from symbind.runtime.session import Session

ONNXRUNTIME = "onnxruntime"


def add_running_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--target", help="cpu, ref or a plug-in (default: SYMBIND_TARGET, or cpu)")
    parser.add_argument("--engine", choices=ENGINE_NAMES, help="default: MXNET_ENGINE_TYPE")


def open_session(
    network: Network,
    target: Target | str | None,
    engine: str | None = None,
    declared: Mapping[str, Declared] = {},
) -> Session:
    return Session(
        network.graph.outputs,
        {name: Buffer.copy_of(x, x.dtype, cpu()) for name, x in network.weights.items()},
        cpu(),
        dtypes={name: type_.dtype for name, type_ in network.inputs.items()},
        declared=declared,
        target=target,
        engine=engine,
        frozen=True,
    )
