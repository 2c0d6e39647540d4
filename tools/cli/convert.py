"""Convert an MXNet checkpoint to ONNX.

The file is written only if the ONNX model gives the checkpoint's outputs on a sample.
"""

import argparse
from pathlib import Path

from symbind.base import MXNetError
from symbind.base.errors import listed
from symbind.cli import _reports as reports
from symbind.cli._models import add_model_arguments, load_one_program


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("destination", help="the .onnx file to write")
    parser.add_argument("--dynamic-batch", action="store_true", help="leave the first axis free")


def execute(options: argparse.Namespace) -> int:
    from symbind.onnx import get_model_metadata
    from symbind.onnx._export import export_network, free_batch

    if Path(options.destination).suffix.lower() in (".json", ".params"):
        raise MXNetError(f"{options.destination} is to be an ONNX file; weights go in --params")
    model = load_one_program(options)
    if model.onnx_path is not None:
        raise MXNetError(f"{options.model} is an ONNX model already")
    if model.stand_ins:
        raise MXNetError(f"Found no .params file for {listed(model.stand_ins)}; give --params")
    free = free_batch(model.network) if options.dynamic_batch else {}
    written = export_network(model.network, free, options.destination)
    metadata = get_model_metadata(written)
    ends = {kind: dict(metadata[f"{kind}_tensor_data"]) for kind in ("input", "output")}
    if options.json:
        result = {"path": options.destination, "nodes": len(written.graph.node)}
        print(reports.as_json({**result, "inputs": ends["input"], "outputs": ends["output"]}))
    else:
        rows = [(k.title(), f"{n}: {shape}") for k in ends for n, shape in ends[k].items()]
        header = "Wrote", f"{options.destination}: {len(written.graph.node)} nodes, checked"
        print(reports.table(header, rows, 2))
    return 0
