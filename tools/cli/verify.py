"""Compare a target's outputs with those of `ref` or of ONNX Runtime.

On a mismatch it finds the first layer that differs, and exits with status 1. An error is the
largest difference, as a share of the largest magnitude of the expected output.
"""

import argparse
import bisect
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from symbind import random
from symbind._export.agreement import relative_error
from symbind._export.network import Network
from symbind.cli import _reports as reports
from symbind.cli._models import Model, add_model_arguments, load_model
from symbind.cli._numbers import at_least
from symbind.cli._running import add_running_arguments, bind
from symbind.compiler import make_target
from symbind.graph import Port, layers_of
from symbind.graph.types import Array
from symbind.ops.calls import output_name

# The values of those among these ports that it can compute.
Compute = Callable[[Sequence[Port]], Mapping[Port, Array]]
Compare = Callable[[Sequence[Port]], dict[Port, float]]

_ONNXRUNTIME = "onnxruntime"
_MISMATCH = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_running_arguments(parser)
    add = parser.add_argument
    add("--against", default="ref", help=f"`{_ONNXRUNTIME}`, or a target (default: ref)")
    add("--tolerance", type=at_least(0.0), help="default: 0.001, or 0.02 with float16")
    add("--seed", type=at_least(0), default=0, help="of the random inputs (default: 0)")


def execute(options: argparse.Namespace) -> int:
    target = make_target(options.target).name
    model = load_model(options)
    network, inputs = model.network, model.inputs(options.seed)
    tolerance = network.tolerance() if options.tolerance is None else options.tolerance
    tested = functools.partial(_on_target, network, inputs, target, options.engine)
    trusted: Compute = functools.partial(_on_target, network, inputs, options.against, None)
    if options.against == _ONNXRUNTIME:
        trusted = functools.partial(_on_onnxruntime, model, inputs)

    def compare(ports: Sequence[Port]) -> dict[Port, float]:
        expected, found = trusted(ports), tested(ports)
        return {port: relative_error(found[port], value) for port, value in expected.items()}

    errors = compare(network.graph.outputs)
    result: dict[str, Any] = {
        "target": target,
        "against": options.against,
        "tolerance": tolerance,
        "passed": all(errors[port] <= tolerance for port in network.graph.outputs),
        "outputs": [{"name": output_name(y), "error": _finite(e)} for y, e in errors.items()],
        "first_difference": None,
    }
    if not result["passed"]:
        port, error = _first_difference(network, compare, tolerance, errors)
        layer = {"layer": port.layer.name, "operator": port.layer.op, "error": _finite(error)}
        result["first_difference"] = layer
    print(reports.as_json(result) if options.json else _text(result))
    return 0 if result["passed"] else _MISMATCH


def _on_target(
    network: Network,
    inputs: Mapping[str, Array],
    target: str,
    engine: str | None,
    ports: Sequence[Port],
) -> dict[Port, Array]:
    executor = bind(network.cut(ports), inputs, target, engine)
    random.seed(0)
    return {port: y.asnumpy() for port, y in zip(ports, executor.forward(), strict=True)}


def _on_onnxruntime(
    model: Model, inputs: Mapping[str, Array], ports: Sequence[Port]
) -> dict[Port, Array]:
    from symbind._export.peer import values_in_export, values_in_file

    if model.onnx_path is None:
        return values_in_export(model.network.cut(ports), inputs)
    return values_in_file(model.onnx_path, ports, {**model.values, **inputs})


def _first_difference(
    network: Network, compare: Compare, tolerance: float, at_outputs: Mapping[Port, float]
) -> tuple[Port, float]:
    """Watching every layer keeps them from being fused, which can hide a fault.

    In that case the graph is cut at ever closer places, and only the values at the cut are watched.
    """
    outputs = network.graph.outputs
    layers = [layer for layer in layers_of(outputs) if not layer.is_variable]
    position = {layer: index for index, layer in enumerate(layers)}
    last_use = {port: index for index, layer in enumerate(layers) for port in layer.inputs}
    last_use |= dict.fromkeys(outputs, len(layers))
    ports = sorted((p for p in last_use if p.layer in position), key=lambda p: position[p.layer])

    def differing(errors: Mapping[Port, float]) -> list[tuple[Port, float]]:
        return [(port, error) for port, error in errors.items() if not error <= tolerance]

    @functools.cache
    def differing_after(cut: int) -> list[tuple[Port, float]]:
        return differing(compare([p for p in ports if position[p.layer] <= cut < last_use[p]]))

    if found := differing(compare(ports)):
        return found[0]
    cut = bisect.bisect_left(range(len(layers)), True, key=lambda c: bool(differing_after(c)))
    return (differing_after(cut) if cut < len(layers) else differing(at_outputs))[-1]


def _finite(error: float) -> float | None:
    return error if math.isfinite(error) else None


def _text(result: dict[str, Any]) -> str:
    def shown(error: float | None) -> str:
        return "another shape, NaN or infinity" if error is None else f"{error:.2e}"

    rows = [(y["name"], shown(y["error"])) for y in result["outputs"]]
    verdict = "matches" if result["passed"] else "does NOT match"
    lines = [
        reports.table(("Output", "Error"), rows, 1),
        f"{result['target']} {verdict} {result['against']} within {result['tolerance']:g}.",
    ]
    if first := result["first_difference"]:
        layer = f"{first['layer']!r} ({first['operator']})"
        lines.append(f"The first layer that differs is {layer}: {shown(first['error'])}.")
    return "\n".join(lines)
