"""Symbols as ONNX models."""

import operator
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx
from numpy.typing import DTypeLike

from symbind._export.checking import check
from symbind._export.conversion import Converted, convert
from symbind._export.network import Network, allocating, stored_arrays, variables_of, without_labels
from symbind._export.probes import TiedToSize, explore
from symbind._export.sizes import Declared, examples, name_free_axes
from symbind.base import MXNetError, as_list, did_you_mean
from symbind.base.errors import listed
from symbind.compiler.families import Request, Shapes, traced
from symbind.formats import files
from symbind.formats import params as params_format
from symbind.formats.onnx.protos import Dimension
from symbind.graph import Shape
from symbind.graph.types import Array, as_dtype
from symbind.symbol import Symbol
from symbind.symbol import load as load_symbol

Fact = TypeVar("Fact")
# A fact for each input: in the order of the symbol's arguments, or by name.
PerInput = Sequence[Fact] | Mapping[str, Fact]
Parameters = files.PathName | Mapping[str, Any] | Sequence[Mapping[str, Any]]


def export_model(
    sym: Symbol | files.PathName,
    params: Parameters,
    in_shapes: PerInput[Sequence[int]] | None = None,
    in_types: DTypeLike | PerInput[DTypeLike] | None = None,
    onnx_file_path: files.Destination = "model.onnx",
    verbose: bool = False,
    dynamic: bool = False,
    dynamic_input_shapes: PerInput[Sequence[Dimension]] | None = None,
    run_shape_inference: bool = False,
    input_type: DTypeLike | PerInput[DTypeLike] | None = None,
    input_shape: PerInput[Sequence[int]] | None = None,
) -> files.Destination:
    """Write what a symbol computes in inference as an ONNX model, and return `onnx_file_path`.

    `params` is a .params file, a dict, or a pair of arguments and auxiliary states. The other
    variables, but for labels, are the inputs. With `dynamic`, the first axis of each is free, or
    else the axes that are None or a name in `dynamic_input_shapes`. `input_type` and `input_shape`
    are older names. Nothing is written unless the model gives the symbol's outputs on a sample.
    """
    symbol = sym if isinstance(sym, Symbol) else load_symbol(sym)
    weights = _weights(params)
    outputs = without_labels(symbol.ports)
    variables = variables_of(symbol.ports)
    needed = [name for name in variables_of(outputs) if name not in weights]
    unstored = [name for name in variables if name not in weights]

    def by_name(what: str, facts: Any) -> dict[str, Any]:
        if isinstance(facts, Mapping):
            for name in facts.keys() - set(variables):
                hint = did_you_mean(str(name), unstored)
                raise MXNetError(f"{what} has {name!r}, which is not an input.{hint}")
            return dict(facts)
        for names in (needed, unstored):
            if isinstance(facts, Sequence) and len(facts) == len(names):
                return dict(zip(names, facts, strict=True))
        raise MXNetError(
            f"{what} needs an entry for each variable that params lacks "
            f"({listed(needed) or 'there is none'}), but is {facts!r}"
        )

    given: Any = in_shapes if input_shape is None else input_shape
    given = given.tolist() if isinstance(given, np.ndarray) else given
    if isinstance(given, Sequence) and given and not isinstance(given[0], Iterable):
        given = [given]  # The shape of the only input.
    shapes = {
        name: _shape(name, shape) for name, shape in by_name("in_shapes", given or []).items()
    }
    if absent := [name for name in needed if name not in shapes]:
        raise MXNetError(f"Neither params nor in_shapes gives {listed(absent)}")
    types: Any = in_types if input_type is None else input_type
    if not isinstance(types, list | tuple | Mapping):
        types = dict.fromkeys(() if types is None else shapes, types)
    dtypes = {name: as_dtype(dtype) for name, dtype in by_name("in_types", types).items()}
    network = Network.of(outputs, weights, shapes, dtypes)

    free: Declared = {}
    if dynamic and dynamic_input_shapes is not None:
        free = by_name("dynamic_input_shapes", dynamic_input_shapes)
    elif dynamic:
        free = free_batch(network)
    model = export_network(network, free, onnx_file_path, run_shape_inference)
    if verbose:
        kinds = Counter(node.op_type for node in model.graph.node).most_common()
        print(f"Checked and written: {', '.join(f'{n} {kind}' for kind, n in kinds)}")
    return onnx_file_path


def free_batch(network: Network) -> Declared:
    """Shapes in which the first axis is free: that of the first input, and those like it."""
    shapes = {name: type_.shape for name, type_ in network.inputs.items() if type_.shape}
    batch = next((shape[0] for shape in shapes.values()), None)
    return {name: (None, *shape[1:]) for name, shape in shapes.items() if shape[0] == batch}


@allocating()
def export_network(
    network: Network, free: Declared, destination: files.Destination, annotate: bool = False
) -> onnx.ModelProto:
    """Convert, check and write. `annotate` stores the shapes of inner values too."""
    try:
        declared, refusals = name_free_axes(network, free), []
        for example in examples(network, declared):
            try:
                model, content = _checked(network, example, annotate)
            except TiedToSize as refusal:  # Two extents may be equal by chance in this example.
                refusals.append(refusal)
            else:
                break
        else:
            raise refusals[0]
    except MXNetError as error:
        raise MXNetError(f"Cannot export to ONNX: {error}") from error
    files.write(destination, content)
    return model


def _checked(network: Network, example: Request, annotate: bool) -> tuple[onnx.ModelProto, bytes]:
    def trace(shapes: Shapes) -> tuple[Network, Converted]:
        symbolic = network.resized(shapes) if example.sizes else network
        return symbolic, convert(symbolic, dict(example.pattern))

    family, (symbolic, converted) = traced(example, trace)
    probes, enforced = explore(network, symbolic, example, family)
    if enforced:
        converted = convert(symbolic, dict(example.pattern), enforced)
    model = converted.model()
    model = onnx.shape_inference.infer_shapes(model) if annotate else model
    content = model.SerializeToString()
    check(converted, content, probes)
    return model, content


def _weights(params: Parameters) -> dict[str, Array]:
    groups: Any = params
    if isinstance(params, str | os.PathLike):
        groups = params_format.read(params) or {}
    groups = as_list(groups)
    if not all(isinstance(group, Mapping) for group in groups):
        raise MXNetError("params must be arrays with names: a file, a dict, or a pair of dicts")
    return {name: x for group in groups for name, x in stored_arrays(group).items()}


def _shape(name: str, extents: Any) -> Shape:
    try:
        shape = tuple(map(operator.index, extents))
    except TypeError:
        shape = (0,)
    if min(shape, default=1) < 1:
        raise MXNetError(
            f"The shape of {name} must be positive integers, not {extents!r}; "
            "free axes go in dynamic_input_shapes"
        )
    return shape
