"""List a model's inputs, outputs, layers, parameters, FLOPs and planned memory.

Of an ONNX file it also lists the opsets and operators, even if it cannot be run.
FLOPs are those of matrix products and convolutions, with two for each multiply-add.
"""

import argparse
import math
from collections import Counter
from pathlib import Path
from typing import Any

from symbind.base import MXNetError, did_you_mean
from symbind.cli import _reports as reports
from symbind.cli._models import Incomplete, Model, add_model_arguments, load_one_program, onnx_file
from symbind.cli._running import add_running_arguments, open_session
from symbind.compiler import Program, Target, make_target
from symbind.compiler.inference.sweeps import ports_of
from symbind.graph import TensorType, layers_of
from symbind.ops import primitives as P
from symbind.ops.calls import output_name
from symbind.runtime.session import SeveralPrograms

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
    if options.after is not None:
        text = _graph_after(options.after, load_one_program(options), target)
        print(reports.as_json({"after": options.after, "graph": text}) if options.json else text)
        return 0
    if (path := onnx_file(options)) is None:
        summary = _summary(load_one_program(options), target)
    else:
        summary = _onnx_summary(path, options, target)
    print(reports.as_json(summary) if options.json else _text(summary))
    return 0


def _onnx_summary(path: Path, options: argparse.Namespace, target: Target) -> dict[str, Any]:
    """A model that cannot be planned is no error here, unless the options are at fault."""
    from symbind.formats.onnx import protos
    from symbind.formats.onnx.outline import Outline

    outline = Outline.of(protos.load_model(path)[0])
    declared = {
        kind: [{"name": x.name, "shape": x.shape, "dtype": x.dtype} for x in values]
        for kind, values in (("inputs", outline.inputs), ("outputs", outline.outputs))
    }
    stated = {"declared": declared, "opsets": outline.opsets, "operators": outline.operators}
    try:
        return stated | _summary(load_one_program(options), target)
    except MXNetError as error:
        is_guided = options.shape or options.dim or options.dtype or options.input or options.output
        if is_guided and not isinstance(error, Incomplete | SeveralPrograms | protos.Unsupported):
            raise
        return {**stated, **declared, "not_planned": " ".join(str(error).split())}


def _program(model: Model, target: Target) -> Program:
    return open_session(model.network, target, None, model.declared).program(model.network.inputs)


def _pass_names(target: Target) -> list[str]:
    return [_FIRST, *(run.__name__ for run in target.passes), _LAST]


def _graph_after(wanted: str, model: Model, target: Target) -> str:
    if wanted not in (names := _pass_names(target)):
        known = f"the passes of {target.name} are {', '.join(names)}.{did_you_mean(wanted, names)}"
        raise MXNetError(f"There is no pass {wanted!r}; {known}")
    if wanted == _LAST:
        return _program(model, target).describe()
    computation = model.network.computation()
    return str({_FIRST: computation, **dict(target.run_passes(computation))}[wanted])


def _flops(node: P.Node) -> int:
    if node.primitive is P.LOOP:
        steps: int = node.attrs["course"].steps
        return steps * sum(map(_flops, node.attrs["body"].nodes()))
    if node.primitive is P.MATMUL:
        return 2 * node.outputs[0].size * node.inputs[0].shape[-1]
    if node.primitive in (P.CONVOLUTION, P.TRANSPOSED_CONVOLUTION):
        per_window = node.outputs[0] if node.primitive is P.CONVOLUTION else node.inputs[0]
        return 2 * math.prod(per_window.shape[:-1]) * node.inputs[1].size
    return 0


def _tensor(name: str, type_: TensorType) -> dict[str, Any]:
    return {"name": name, "shape": list(type_.shape), "dtype": type_.dtype.name}


def _summary(model: Model, target: Target) -> dict[str, Any]:
    network = model.network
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
    program = _program(model, target)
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
    facts: list[tuple[str, object]] = []
    for kind in ("input", "output"):
        declared = {x["name"]: x for x in summary.get("declared", {}).get(f"{kind}s", ())}
        for x in summary[f"{kind}s"]:
            found, stated = reports.described(x), reports.described(declared.get(x["name"], x))
            facts.append(
                (kind.title(), f"{x['name']}: {found}" + f", of {stated}" * (found != stated))
            )
    for key in ("opsets", "operators"):
        if key in summary:
            facts.append((key.title(), ", ".join(f"{x} {n}" for x, n in summary[key].items())))
    if "not_planned" in summary:
        return reports.facts([*facts, ("Not planned", summary["not_planned"])])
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
    facts += [
        ("Target", summary["target"]),
        ("Layers", len(rows)),
        ("Parameters", f"{summary['parameters']:,} ({memory['weights']})"),
        ("FLOPs", summary["flops"]),
        ("Memory", f"{memory['arena']} of arena, {memory['prepared']} of prepared weights"),
        ("Passes", ", ".join(summary["passes"])),
    ]
    layers = reports.table(("Layer", "Operator", "Output", "Parameters", "FLOPs"), rows, 3)
    return f"{layers}\n\n{reports.facts(facts)}"
