"""Compare a target's outputs with those of `ref` or of ONNX Runtime.

An error is the largest difference, as a share of the largest magnitude of the expected output.
Both sides are also measured against float64, and a difference that rounding explains is no
mismatch. On a mismatch it finds the first layer that differs, and exits with status 1.
"""

import argparse
import bisect
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from symbind import random
from symbind._export.agreement import relative_error
from symbind._export.network import Network
from symbind.base.errors import listed
from symbind.cli import _reports as reports
from symbind.cli._float64 import in_float64
from symbind.cli._models import Model, add_model_arguments, load_model
from symbind.cli._numbers import at_least
from symbind.cli._running import ONNXRUNTIME, add_running_arguments, open_session
from symbind.compiler import make_target
from symbind.graph import Port, layers_of
from symbind.graph.types import Array
from symbind.ops.calls import output_name
from symbind.ops.roles import Value

# The values of those among these ports that it can compute.
Compute = Callable[[Sequence[Port]], Mapping[Port, Array]]
Compare = Callable[[Sequence[Port]], dict[Port, float]]

_MISMATCH = 1
_ROUNDING_MARGIN = 3  # Two runtimes that round equally well seldom differ more in their errors.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_running_arguments(parser)
    add = parser.add_argument
    add("--against", default="ref", help=f"`{ONNXRUNTIME}`, or a target (default: ref)")
    add("--tolerance", type=at_least(0.0), help="default: 0.001, or 0.02 with float16")
    add("--seed", type=at_least(0), default=0, help="of the random inputs (default: 0)")


def execute(options: argparse.Namespace) -> int:
    target = make_target(options.target).name
    model = load_model(options)
    network, inputs = model.network, model.inputs(options.seed)
    tolerance = network.tolerance() if options.tolerance is None else options.tolerance
    tested = functools.partial(_on_target, network, inputs, target, options.engine)
    trusted: Compute = functools.partial(_on_target, network, inputs, options.against, None)
    if options.against == ONNXRUNTIME:
        trusted = functools.partial(_on_onnxruntime, model, inputs)

    def compare(ports: Sequence[Port]) -> dict[Port, float]:
        return _errors(tested(ports), trusted(ports))

    outputs = network.graph.outputs
    found, expected, exact = tested(outputs), trusted(outputs), _exact(network, inputs)
    errors, ours, theirs = _errors(found, expected), _errors(found, exact), _errors(expected, exact)
    differing = [port for port in outputs if not errors[port] <= tolerance]
    fault = None

    def is_rounding(watched: Mapping[Port, Array]) -> bool:
        """Whether we are about as near float64 as the other side, or else right in every layer."""
        again = _errors(watched, exact)  # Watching its layers makes the other side round anew.
        rounding = {y: _ROUNDING_MARGIN * max(theirs[y], again.get(y, 0)) for y in differing}
        if all(ours[y] <= max(tolerance, rounding[y]) < math.inf for y in differing):
            return True
        own = tested(_inner_ports(outputs))
        is_same_run = all(error <= tolerance for error in _errors(own, found).values())
        is_finite = all(errors[y] < math.inf for y in differing)
        return (
            is_same_run and is_finite and not _first_disagreement(network, inputs, own, tolerance)
        )

    if differing:
        # Float64 runs our own reading of each operator, so it can judge only once the other side
        # agrees with it in every layer.
        watched = trusted(_inner_ports(outputs))
        fault = _first_disagreement(network, inputs, watched, tolerance)
        if fault is None and not is_rounding(watched):
            fault = _first_difference(network, compare, tolerance, errors)
    result: dict[str, Any] = {
        "target": target,
        "against": options.against,
        "tolerance": tolerance,
        "passed": fault is None,
        "by_rounding": bool(differing) and fault is None,
        "outputs": [
            {
                "name": output_name(y),
                "error": _finite(errors[y]),
                "is_empty": isinstance(found[y], np.ndarray) and not found[y].size,
                "from_float64": {"target": _finite(ours[y]), "against": _finite(theirs[y])},
            }
            for y in errors
        ],
        "first_difference": None,
    }
    if fault is not None:
        port, error = fault
        layer = {"layer": port.layer.name, "operator": port.layer.op, "error": _finite(error)}
        result["first_difference"] = layer
    print(reports.as_json(result) if options.json else _text(result))
    return 0 if result["passed"] else _MISMATCH


def _errors(found: Mapping[Port, Array], expected: Mapping[Port, Array]) -> dict[Port, float]:
    return {port: _error(found[port], x) for port, x in expected.items() if port in found}


def _error(found: Value, expected: Value) -> float:
    if isinstance(found, np.ndarray) and isinstance(expected, np.ndarray):
        return relative_error(found, expected)
    if isinstance(found, list) and isinstance(expected, list) and len(found) == len(expected):
        return max(map(relative_error, found, expected), default=0.0)
    return 0.0 if found is expected else math.inf  # Both may be optionals that are empty.


def _exact(
    network: Network, inputs: Mapping[str, Array], taken_as: Mapping[Port, Array] = {}
) -> dict[Port, Array]:
    random.seed(0)
    return in_float64(network, inputs, taken_as)


def _on_target(
    network: Network,
    inputs: Mapping[str, Array],
    target: str,
    engine: str | None,
    ports: Sequence[Port],
) -> dict[Port, Array]:
    part = network.cut(ports)
    session = open_session(part, target, engine)
    random.seed(0)
    return dict(zip(ports, session.run({name: inputs[name] for name in part.inputs}), strict=True))


def _on_onnxruntime(
    model: Model, inputs: Mapping[str, Array], ports: Sequence[Port]
) -> dict[Port, Array]:
    from symbind._export.peer import values_in_export, values_in_file

    if model.onnx_path is None:
        return values_in_export(model.network.cut(ports), inputs)
    return values_in_file(model.onnx_path, ports, {**model.values, **inputs})


def _inner_ports(outputs: Sequence[Port]) -> list[Port]:
    """Every value that a layer makes and that is used, in the order of the layers."""
    layers = layers_of(outputs)
    position = {layer: index for index, layer in enumerate(layers) if not layer.is_variable}
    used = dict.fromkeys([*(port for layer in layers for port in layer.inputs), *outputs])
    return sorted((p for p in used if p.layer in position), key=lambda p: position[p.layer])


def _first_disagreement(
    network: Network, inputs: Mapping[str, Array], watched: Mapping[Port, Array], tolerance: float
) -> tuple[Port, float] | None:
    """The first layer that, from a run's own inputs to it, misses that run's result."""
    for port, exact in _exact(network.cut(list(watched)), inputs, watched).items():
        theirs = watched[port]
        if (error := _error(exact, theirs)) <= tolerance:
            continue
        is_alike = isinstance(theirs, np.ndarray) and error < math.inf
        is_quantised = is_alike and theirs.dtype.kind in "iu" and theirs.itemsize <= 2
        if not (is_quantised and np.allclose(exact.astype(int), theirs, rtol=0, atol=1)):
            return port, error
    return None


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
    ports = _inner_ports(outputs)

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

    target, against = result["target"], result["against"]
    header = "Output", "Error", f"{target} to float64", f"{against} to float64"
    rows = [
        (y["name"], *map(shown, (y["error"], *y["from_float64"].values())))
        for y in result["outputs"]
    ]
    verdict = "matches" if result["passed"] else "does NOT match"
    lines = [reports.table(header, rows, 1), f"{target} {verdict} {against}"]
    lines[1] += f" within {result['tolerance']:g}"
    lines[1] += " in each layer. Rounding explains the rest." if result["by_rounding"] else "."
    if empty := [y["name"] for y in result["outputs"] if y["is_empty"]]:
        lines.append(
            f"Nothing is compared in {listed(empty)}, which these inputs leave empty: see --input."
        )
    if first := result["first_difference"]:
        layer = f"{first['layer']!r} ({first['operator']})"
        lines.append(f"The first layer that differs is {layer}: {shown(first['error'])}.")
    return "\n".join(lines)
