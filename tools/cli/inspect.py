"""List a model's inputs, outputs, layers, parameters, FLOPs and planned memory.

FLOPs are those of matrix products and convolutions, with two for each multiply-add.
"""

import argparse
import math
from collections import Counter
from typing import Any

from symbind._export.network import Network
from symbind.base import MXNetError, did_you_mean
from symbind.cli import _reports as reports
from symbind.cli._models import add_model_arguments, load_model
from symbind.cli._running import add_running_arguments
from symbind.compiler import Computation, Target, make_target
from symbind.compiler.inference.sweeps import ports_of
from symbind.graph import TensorType, layers_of
from symbind.ops import primitives as P
from symbind.ops.calls import output_name

_FIRST, _LAST = "decompose", "lower"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_running_arguments(parser)
    parser.add_argument(
        "--after",
        metavar="PASS",
        help=f"print the graph after `{_FIRST}` or a pass of the target, or after `{_LAST}` "
        "the kernels and the memory plan",
    )


def execute(options: argparse.Namespace) -> int:
    target = make_target(options.target)
    network = load_model(options).network
    if options.after is not None:
        text = _graph_after(options.after, network.computation(), target)
        print(reports.as_json({"after": options.after, "graph": text}) if options.json else text)
    else:
        summary = _summary(network, target)
        print(reports.as_json(summary) if options.json else _text(summary))
    return 0


def _pass_names(target: Target) -> list[str]:
    return [_FIRST, *(run.__name__ for run in target.passes), _LAST]


def _graph_after(wanted: str, computation: Computation, target: Target) -> str:
    if wanted not in (names := _pass_names(target)):
        known = f"the passes of {target.name} are {', '.join(names)}.{did_you_mean(wanted, names)}"
        raise MXNetError(f"There is no pass {wanted!r}; {known}")
    if wanted == _LAST:
        return target.compile(computation).describe()
    return str({_FIRST: computation, **dict(target.run_passes(computation))}[wanted])


def _flops(node: P.Node) -> int:
    if node.primitive is P.MATMUL:
        return 2 * node.outputs[0].size * node.inputs[0].shape[-1]
    if node.primitive in (P.CONVOLUTION, P.TRANSPOSED_CONVOLUTION):
        per_window = node.outputs[0] if node.primitive is P.CONVOLUTION else node.inputs[0]
        return 2 * math.prod(per_window.shape[:-1]) * node.inputs[1].size
    return 0


def _tensor(name: str, type_: TensorType) -> dict[str, Any]:
    return {"name": name, "shape": list(type_.shape), "dtype": type_.dtype.name}


def _summary(network: Network, target: Target) -> dict[str, Any]:
    graph, computation = network.graph, network.computation()
    flops: Counter[str] = Counter()
    for node in computation.nodes():
        flops[node.layer] += _flops(node)
    total_flops = flops.total()

    # A weight that layers share counts for the first of them.
    uncounted = {name: weight.size for name, weight in network.weights.items()}
    layers = []
    for layer in layers_of(graph.outputs):
        if not layer.is_variable:
            variables = [port.layer.name for port in layer.inputs if port.layer.is_variable]
            ports = [port for port in ports_of(layer) if graph.known_shape(port) is not None]
            layers.append(
                {
                    "name": layer.name,
                    "operator": layer.op,
                    "outputs": [_tensor(output_name(y), graph.type_of(y)) for y in ports],
                    "parameters": sum(uncounted.pop(name, 0) for name in variables),
                    "flops": flops.pop(layer.name, 0),
                }
            )
    program = target.compile(computation)
    return {
        "inputs": [_tensor(name, type_) for name, type_ in network.inputs.items()],
        "outputs": [_tensor(output_name(port), graph.type_of(port)) for port in graph.outputs],
        "layers": layers,
        "parameters": sum(weight.size for weight in network.weights.values()),
        "flops": total_flops,
        "target": target.name,
        "passes": _pass_names(target),
        "memory": {
            "weights": sum(weight.nbytes for weight in network.weights.values()),
            "prepared": program.prepared_bytes,
            "arena": program.arena_bytes,
        },
    }


def _text(summary: dict[str, Any]) -> str:
    rows = [
        (
            layer["name"],
            layer["operator"],
            " ".join(map(reports.described, layer["outputs"][:2]))
            + " ..." * (len(layer["outputs"]) > 2),
            layer["parameters"] or "",
            layer["flops"] or "",
        )
        for layer in summary["layers"]
    ]
    memory = {part: reports.size(nbytes) for part, nbytes in summary["memory"].items()}
    facts = [
        *(("Input", f"{x['name']}: {reports.described(x)}") for x in summary["inputs"]),
        *(("Output", f"{y['name']}: {reports.described(y)}") for y in summary["outputs"]),
        ("Layers", len(rows)),
        ("Parameters", f"{summary['parameters']:,} ({memory['weights']})"),
        ("FLOPs", summary["flops"]),
        ("Memory", f"{memory['arena']} of arena, {memory['prepared']} of prepared weights"),
        ("Passes", ", ".join(summary["passes"])),
    ]
    layers = reports.table(("Layer", "Operator", "Output", "Parameters", "FLOPs"), rows, 3)
    return f"{layers}\n\n{reports.table(('Target', summary['target']), facts, 2)}"
