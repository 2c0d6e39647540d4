"""An ONNX model as a graph of layers and its weights."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import onnx
from numpy.typing import ArrayLike
from onnx import ModelProto, ValueInfoProto

from symbind.base import MXNetError, did_you_mean
from symbind.base.collection import collection_paused
from symbind.base.errors import BadValue
from symbind.base.threads import on_all_cores
from symbind.formats import files
from symbind.formats.onnx import protos
from symbind.formats.onnx.conversion import (
    Converter,
    make_constant,
    make_layer,
    make_variable,
    make_zeros,
)
from symbind.formats.onnx.deciding import settled_variables
from symbind.formats.onnx.functions import opsets_of
from symbind.formats.onnx.half import to_half
from symbind.formats.onnx.inputs import Input
from symbind.formats.onnx.outline import inputs_with_defaults
from symbind.formats.onnx.refusals import Refusal, raise_any, refusals_in
from symbind.formats.onnx.upgrades import OLDEST_OPSET
from symbind.formats.onnx.widening import to_single
from symbind.graph import DType, Layer, Port, layers_of, map_layers, rebuild
from symbind.graph.types import FLOAT16, FLOAT32, INT8, UINT8, Array
from symbind.ops.calls import call_of

MAX_DECIDING_ELEMENTS = 2**16


@dataclass(frozen=True)
class Model:
    """`outputs` are layers that have the names in `output_names`; `weights` are by variable.

    `defaults` are the inputs whose values are stored. `output_dtypes` are as declared, if they
    are: the graph itself computes bfloat16 in float32.
    """

    inputs: tuple[Input, ...]
    outputs: tuple[Port, ...]
    output_names: tuple[str, ...]
    weights: Mapping[str, Array]
    defaults: tuple[Input, ...] = ()
    output_dtypes: tuple[DType | None, ...] = ()

    def find_input(self, name: str) -> Input:
        inputs = {declared.name: declared for declared in self.inputs}
        if name not in inputs:
            raise BadValue(f"The model has no input {name!r}.{did_you_mean(str(name), inputs)}")
        return inputs[name]

    def with_constants(self, values: Mapping[str, ArrayLike]) -> tuple[Port, ...]:
        """The outputs of the graph in which these inputs are constants."""
        arrays = {name: self.find_input(name).checked(value) for name, value in values.items()}
        return _with_constants(self.outputs, arrays)

    def in_float32(self) -> "Model":
        """For speed, the model that computes its float16 in float32. Its interface stays."""
        declared = dict(zip(self.output_names, self.output_dtypes, strict=True))
        has_halves = any(x.dtype == FLOAT16 for x in self.weights.values())
        if (
            not has_halves
            or any(x.containers for x in self.inputs)
            or any(dtype is None for dtype in declared.values())
        ):
            return self
        halves = {name for name, dtype in declared.items() if dtype == FLOAT16}
        if (converted := to_single(self.outputs, self.weights, halves)) is None:
            return self
        defaults = (replace(x, dtype=FLOAT32) if x.dtype == FLOAT16 else x for x in self.defaults)
        return replace(self, outputs=converted[0], weights=converted[1], defaults=tuple(defaults))

    def with_known_zeros(self) -> "Model":
        """For speed, with constants for the zero points of weights that are quantised about 0."""
        zeros = {
            name: make_zeros(name, x.shape, x.dtype)
            for name, x in self.weights.items()
            if x.ndim == 1 and x.dtype in (INT8, UINT8) and not x.any()
        }
        if not zeros:
            return self
        weights = {name: x for name, x in self.weights.items() if name not in zeros}
        outputs = rebuild(self.outputs, lambda variable: zeros.get(variable.name))
        return replace(self, outputs=outputs, weights=weights)

    def without_defaults(self, names: Collection[str]) -> "Model":
        """The model in which these of its `defaults` are inputs like the others."""
        freed = {x.name: x for x in self.defaults if x.name in names}

        def free(layer: Layer) -> Layer:
            if layer.name not in freed:
                return layer
            x = freed[layer.name]
            return make_variable(x.name, x.shape, x.dtype, is_parameter=False).layer

        outputs = map_layers(self.outputs, free)
        return replace(
            self,
            inputs=(*self.inputs, *freed.values()),
            outputs=outputs,
            weights={name: x for name, x in self.weights.items() if name not in freed},
            defaults=tuple(x for x in self.defaults if x.name not in freed),
        )


def read(
    source: files.Source | ModelProto, outputs: Sequence[str] | None = None, float16: bool = False
) -> Model:
    """Read the part of a model that leads to `outputs`: by default, to the model's own."""
    name = "the model" if isinstance(source, ModelProto) else files.describe(source)
    return read_loaded(*protos.load_model(source, leave_weights=True), name, outputs, float16)


@collection_paused()
def read_loaded(
    proto: ModelProto,
    folders: list[Path],
    name: str,
    outputs: Sequence[str] | None = None,
    float16: bool = False,
) -> Model:
    """`read`, for what `load_model` gave. A model that is valid but refused raises Unsupported."""
    try:
        return _read(proto, folders, [outputs] if isinstance(outputs, str) else outputs, float16)
    except protos.Unsupported as error:
        raise protos.Unsupported(f"Cannot import {name}: {error}") from None
    except (MXNetError, LookupError, TypeError, ValueError) as error:
        cause = None if isinstance(error, MXNetError) else error
        reason = f"it is damaged ({error})" if cause else error
        raise MXNetError(f"Cannot import {name}: {reason}") from cause


def _read(
    proto: ModelProto, folders: list[Path], wanted: Sequence[str] | None, float16: bool
) -> Model:
    _check_opset(proto)
    converter = Converter(proto, folders)
    names = tuple([output.name for output in proto.graph.output] if wanted is None else wanted)
    if wanted is not None and (unknown := [n for n in names if n not in converter.scope.values]):
        hint = did_you_mean(unknown[0], converter.scope.values)
        raise MXNetError(f"it has no value called {unknown[0]!r}.{hint}")
    outputs = tuple(_named(converter.scope.get(name).port, name) for name in names)

    declared = {value.name: value for value in proto.graph.output if value.name in names}
    raise_any([*refusals_in(outputs), *filter(None, map(_refusal_of_output, declared.values()))])
    deciding = settled_variables(outputs, list(_small_variables(converter)))

    used = {layer.name for layer in layers_of(outputs) if layer.is_variable}
    stored = {name: tensor for name, tensor in converter.weights.items() if name in used}
    arrays = on_all_cores(lambda tensor: protos.to_array(tensor, folders), [*stored.values()])
    weights = dict(zip(stored, arrays, strict=True))
    outputs = _with_constants(outputs, {n: weights.pop(n) for n in deciding if n in weights})
    if float16:
        outputs, weights = to_half(outputs, weights)

    def as_input(x: ValueInfoProto) -> Input:
        shape, dtype = protos.declared_shape(x.type), protos.declared_dtype(x)
        return Input(x.name, shape, dtype, x.name in deciding, protos.containers(x.type))

    codes = {name: y.type.tensor_type.elem_type for name, y in declared.items()}
    dtypes = {n: onnx.helper.tensor_dtype_to_np_dtype(code) for n, code in codes.items() if code}
    return Model(
        tuple(as_input(x) for x in converter.inputs if wanted is None or x.name in used),
        outputs,
        names,
        weights,
        tuple(as_input(x) for x in inputs_with_defaults(proto) if _can_be_given(x)),
        tuple(map(dtypes.get, names)),
    )


def _can_be_given(value: ValueInfoProto) -> bool:
    code = value.type.tensor_type.elem_type
    return protos.held_as(code) is not None and code not in protos.FOUR_BITS


def _refusal_of_output(value: ValueInfoProto) -> Refusal | None:
    what = protos.other_kind(value)
    if (code := protos.contained(value.type).tensor_type.elem_type) in protos.FOUR_BITS:
        what = f"the element type {protos.type_name(code)}"
    return Refusal(what, f"output {value.name!r}") if what else None


def _check_opset(proto: ModelProto) -> None:
    opset = opsets_of(proto.opset_import).get("", OLDEST_OPSET)
    if opset > (newest := onnx.defs.onnx_opset_version()):
        raise MXNetError(f"it has opset {opset}, and the installed onnx package stops at {newest}")
    if opset < OLDEST_OPSET:
        # A file may claim an old opset merely because its operators have not changed since.
        for op in {node.op_type for node in proto.graph.node if onnx.defs.has(node.op_type)}:
            known = onnx.defs.has(op, opset) and onnx.defs.has(op, OLDEST_OPSET)
            if not known or onnx.defs.get_schema(op, OLDEST_OPSET).since_version > opset:
                raise MXNetError(
                    f"it has opset {opset}; bring it to {OLDEST_OPSET} with onnx.version_converter"
                )


def _named(port: Port, name: str) -> Port:
    """The value as the only output of a layer called `name`."""
    call = call_of(port.layer)
    if port.layer.name == name and call is not None and call.output_names == ("output",):
        return port
    return Port(make_layer("Identity", name, [port]))


def _small_variables(converter: Converter) -> Iterator[str]:
    """Those that may decide a shape: small weights, and inputs that are numbers or lists."""
    for name, tensor in converter.weights.items():
        if math.prod(tensor.dims) <= MAX_DECIDING_ELEMENTS:
            yield name
    for value in converter.inputs:
        if len(protos.declared_shape(value.type) or ()) <= 1 and not protos.containers(value.type):
            yield value.name


def _with_constants(outputs: Sequence[Port], arrays: Mapping[str, Array]) -> tuple[Port, ...]:
    def substitute(variable: Layer) -> Port | None:
        name = variable.name
        return make_constant(name, arrays[name]) if name in arrays else None

    return rebuild(outputs, substitute)
