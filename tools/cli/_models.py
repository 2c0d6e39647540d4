"""The options that name a model and its inputs, and the loading that they ask for."""

import argparse
import glob
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from symbind._export.network import Network, allocating, stored_arrays, variables_of, without_labels
from symbind.base import MXNetError, did_you_mean
from symbind.base.errors import listed
from symbind.cli._inputs import (
    Declared,
    Sizes,
    exactly,
    extent_names,
    given_extents,
    given_inputs,
    largest,
)
from symbind.compiler.inference.sweeps import ports_of
from symbind.compiler.pieces import cut
from symbind.formats import params
from symbind.formats.checkpoints import epoch_file
from symbind.formats.symbol_json import reader as symbol_reader
from symbind.graph import DType, Port, Shape, TensorType, layers_of
from symbind.graph.types import Array
from symbind.ops.calls import output_name
from symbind.runtime.session import SeveralPrograms

_SYMBOL_SUFFIX = "-symbol.json"
_PARAMS_NAME = re.compile(r"(.*)-(\d{4,})\.params")


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the model")
    add = group.add_argument
    add("model", help="an .onnx file, or a checkpoint: its prefix, or either of its files")
    add("--epoch", type=int, help="of the checkpoint (default: the last)")
    add("--params", metavar="FILE", help="the weights, if they have another name")
    for flag, metavar, text in (
        ("--shape", "[NAME=]1,3,224,224", "the shape of an input"),
        ("--dtype", "[NAME=]TYPE", "the element type of an input"),
        ("--input", "[NAME=]FILE.npy", "the values of an input (default: random)"),
        ("--dim", "NAME=N", "a named extent of an ONNX model (default for a batch: 1)"),
        ("--output", "NAME", "a layer to end at, in place of the model's outputs"),
    ):
        add(flag, action="append", default=[], metavar=metavar, help=f"{text}; repeatable")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


@dataclass(frozen=True)
class Model:
    """`values` are the inputs that were given. `stand_ins` names the weights that were not.

    `network` has the largest of the inputs' `sizes`, and `declared` the shapes in the file.
    """

    network: Network
    values: Mapping[str, Array]
    sizes: Mapping[str, Sizes]
    stand_ins: Sequence[str] = ()
    onnx_path: Path | None = None
    declared: Mapping[str, Declared] = field(default_factory=dict)

    def inputs(self, seed: int = 0) -> dict[str, Array]:
        types = self.network.inputs
        given = {n: x.astype(types[n].dtype) for n, x in self.values.items() if n in types}
        return self.network.sample_inputs(seed) | given


class Incomplete(MXNetError):
    """The options say too little of an ONNX model's inputs."""


def onnx_file(options: argparse.Namespace) -> Path | None:
    """The model's path, unless it is a checkpoint."""
    path = Path(options.model).expanduser()
    if not path.is_file() or path.suffix.lower() in (".json", ".params"):
        return None
    import symbind.onnx  # noqa: F401  # It explains a missing extra.

    return path


def load_model(options: argparse.Namespace) -> Model:
    if (path := onnx_file(options)) is not None:
        return _load_onnx(path, options)
    return _load_checkpoint(Path(options.model).expanduser(), options)


def load_one_program(options: argparse.Namespace) -> Model:
    if (model := load_model(options)).network.graph.is_cut:
        raise SeveralPrograms(
            "The model is several programs, as its data decides a size or a branch. "
            "This command takes one: end the model before that with --output"
        )
    return model


def _load_onnx(path: Path, options: argparse.Namespace) -> Model:
    from symbind.formats.onnx import reader

    model = reader.read(path, options.output or None).in_float32()
    names = [x.name for x in model.inputs]
    values, sizes, dtypes = given_inputs(options, names, names)
    batches = [name for name in extent_names(model.inputs) if "batch" in name.lower()]
    extents = dict.fromkeys(batches, exactly(1)) | given_extents(options, model.inputs, sizes)
    for x in model.inputs:
        if x.decides and x.name not in values:
            raise Incomplete(f"{x.name} decides a shape: give its values with --input")
        sizes[x.name] = sizes.get(x.name) or _resolved(x.name, x.shape, extents)
        for end in (0, -1):
            blank = TensorType(tuple(axis[end] for axis in sizes[x.name]), x.dtype)
            x.checked(np.broadcast_to(np.zeros((), blank.dtype), blank.shape))
        if dtypes.setdefault(x.name, x.dtype) != x.dtype:
            raise MXNetError(f"The input {x.name} is {x.dtype}, not {dtypes[x.name]}")
        if x.name in values:
            values[x.name] = x.checked(values[x.name])
    outputs = model.with_constants({x.name: values[x.name] for x in model.inputs if x.decides})
    shapes = largest(sizes)
    network = _network(outputs, model.weights, shapes, dtypes)
    # ONNX Runtime wants even the inputs that nothing reads.
    unread = {n: np.zeros(shapes[n], dtypes[n]) for n in names if n not in network.inputs}
    declared = {x.name: x.shape for x in model.inputs if x.shape is not None}
    return Model(network, unread | values, sizes, onnx_path=path, declared=declared)


def _network(
    outputs: Sequence[Port],
    weights: Mapping[str, Array],
    shapes: Mapping[str, Shape],
    dtypes: Mapping[str, DType],
) -> Network:
    try:
        return Network.of(outputs, weights, shapes, dtypes)
    except MXNetError:
        if cut(outputs, weights) is None:
            raise
    inputs = {name: TensorType(shape, dtypes[name]) for name, shape in shapes.items()}
    return Network.in_pieces(outputs, weights, inputs)


def _resolved(name: str, declared: Declared | None, extents: Mapping[str, range]) -> Sizes:
    shape = [exactly(d) if isinstance(d, int) else extents.get(d or "") for d in declared or ()]
    shape[:1] = [axis or exactly(1) for axis in shape[:1]]
    if declared is None or None in shape:
        raise Incomplete(f"The input {name} has shape {declared}: complete it by --shape or --dim")
    return tuple(filter(None, shape))


def _load_checkpoint(path: Path, options: argparse.Namespace) -> Model:
    symbol_path, params_path = _checkpoint_files(path, options)
    whole = symbol_reader.read(symbol_path)
    stored = {} if params_path is None else params.read(params_path) or {}
    if not isinstance(stored, dict):
        raise MXNetError(f"The arrays in {params_path} have no names")
    if options.dim:
        raise MXNetError("A checkpoint has no named extents: use --shape in place of --dim")
    weights = stored_arrays(stored)
    outputs = without_labels([_find_port(whole, name) for name in options.output] or whole)
    unstored = [name for name in variables_of(outputs) if name not in weights]
    values, sizes, dtypes = given_inputs(options, unstored, variables_of(whole))
    shapes = largest(sizes)
    network = Network.of(outputs, weights, shapes, dtypes)
    graph = network.graph
    absent = [name for name in unstored if name not in shapes]
    if unknown := [name for name in absent if graph.known_shape(graph.variables[name]) is None]:
        raise MXNetError(f"Give the shape of each input, starting with --shape {unknown[0]}=N,...")
    if absent and weights:
        raise MXNetError(f"{params_path} lacks {listed(absent)}: give each input a --shape")
    stand_ins = {name: _stand_in(name, graph.type_of(graph.variables[name])) for name in absent}
    network = replace(network, weights={**network.weights, **stand_ins})
    return Model(network, values, sizes, absent)


def _checkpoint_files(path: Path, options: argparse.Namespace) -> tuple[Path, Path | None]:
    named = _PARAMS_NAME.fullmatch(str(path))
    prefix = named[1] if named else str(path).removesuffix(_SYMBOL_SUFFIX).removesuffix(".params")
    symbol_path = path if path.suffix.lower() == ".json" else Path(prefix + _SYMBOL_SUFFIX)
    if not symbol_path.is_file():
        tried = dict.fromkeys(str(p) for p in (path, symbol_path) if not p.is_file())
        raise MXNetError(f"There is no file {' or '.join(tried)}")
    if options.params is not None:
        return symbol_path, Path(options.params)
    if options.epoch is not None:
        return symbol_path, Path(epoch_file(prefix, options.epoch, "params"))
    if path.suffix.lower() == ".params":
        return symbol_path, path
    saved = map(_PARAMS_NAME.fullmatch, glob.glob(f"{glob.escape(prefix)}-*.params"))
    epochs = {int(match[2]): Path(match[0]) for match in saved if match and match[1] == prefix}
    return symbol_path, epochs[max(epochs)] if epochs else None


def _find_port(outputs: Sequence[Port], name: str) -> Port:
    layers = layers_of(outputs)
    ports = {layer.name: Port(layer) for layer in layers}
    ports |= {output_name(port): port for layer in layers for port in ports_of(layer)}
    if name not in ports:
        raise MXNetError(f"The model has no layer {name!r}.{did_you_mean(name, ports)}")
    return ports[name]


@allocating()
def _stand_in(name: str, type_: TensorType) -> Array:
    """Weights under which a signal neither dies nor explodes."""
    generator, shape = np.random.default_rng(zlib.crc32(name.encode())), type_.shape
    if len(shape) > 1:
        values = generator.standard_normal(shape, np.float32) / (type_.size / shape[0]) ** 0.5
    else:
        low, high = (0.6, 1) if name.endswith(("var", "gamma")) else (-0.1, 0.1)
        values = generator.uniform(low, high, shape).astype(np.float32)
    return np.asarray(values, type_.dtype)
