"""ONNX's messages as plain values: models, tensors and types."""

import contextlib
import math
import os
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto, TypeProto, ValueInfoProto

from symbind.base import MXNetError
from symbind.formats import files
from symbind.formats.onnx import scanning
from symbind.formats.onnx.inputs import Dimension as Dimension
from symbind.graph import DType, TensorType
from symbind.graph.types import DTYPES, FLOAT32, INT8, UINT8, Array

_DTYPES_BY_CODE: dict[int, DType] = {
    onnx.helper.np_dtype_to_tensor_dtype(dtype): dtype for dtype in DTYPES
}
# bfloat16 is computed in float32. Four-bit integers are read only as quantised weights.
_DTYPES_BY_CODE[TensorProto.BFLOAT16] = FLOAT32
FOUR_BITS: dict[int, DType] = {TensorProto.INT4: INT8, TensorProto.UINT4: UINT8}
_CACHE_LINE = 64  # Weights that start on one are used where they lie.
_TYPE_NAMES = {code: name.lower() for name, code in TensorProto.DataType.items()}


class Unsupported(MXNetError):
    """Something valid that symbind does not run. The message is its name, for a list of them."""


def load_model(
    source: files.Source | ModelProto, leave_weights: bool = False
) -> tuple[ModelProto, list[Path]]:
    """A model without its external data, and the folders in which that data may lie.

    To `leave_weights` in a file spares two copies of them, but only `to_array` then finds them.
    """
    if isinstance(source, ModelProto):
        return source, []
    if not isinstance(source, str | os.PathLike):
        return _parsed(source), []
    # A model hub's cache keeps links in the model's folder, to files that all lie in another.
    path = Path(os.path.expanduser(source))
    model = (leave_weights and _scanned(path)) or _parsed(source)
    return model, [path.absolute().parent.resolve(), path.resolve().parent]


def _scanned(path: Path) -> ModelProto | None:
    """None for any fault, which the plain way then puts into words."""
    with contextlib.suppress(OSError, DecodeError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                model = scanning.around_weights(file, path.name)
            return model if model.graph.output else None
    return None


def _parsed(source: files.Source) -> ModelProto:
    content = files.read_bytes(source)
    if content[4:8] == b"ORTM":
        raise MXNetError(
            f"{files.describe(source)} is in ONNX Runtime's own .ort format: "
            "use the .onnx file that it was converted from"
        )
    try:
        model = ModelProto.FromString(content)
    except (DecodeError, UnicodeError):
        model = ModelProto()
    if not model.graph.output:
        reason = files.guess_kind(content[:64]) or ", or is damaged"
        raise MXNetError(f"{files.describe(source)} is not an ONNX model{reason}")
    return model


def external_files(model: ModelProto) -> list[str]:
    """The locations of its external data, apart from its own file."""
    nodes = (node for function in model.functions for node in function.node)
    defaults = (x for function in model.functions for x in function.attribute_proto)
    attributes = [*defaults, *(x for node in nodes for x in node.attribute)]
    graphs, tensors = [model.graph], list[TensorProto]()
    while graphs or attributes:
        if graphs:
            tensors += (graph := graphs.pop()).initializer
            attributes += (x for node in graph.node for x in node.attribute)
        elif (attribute := attributes.pop()).HasField("g"):
            graphs.append(attribute.g)
        else:
            tensors.append(attribute.t)
    places = (_entries(x) for x in tensors if x.data_location == TensorProto.EXTERNAL)
    return sorted({str(x.get("location", "")) for x in places if scanning.STAMP not in x})


def _entries(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def type_name(code: int) -> str:
    return _TYPE_NAMES.get(code, str(code))


def dtype_of(code: int) -> DType:
    if code not in _DTYPES_BY_CODE:
        raise Unsupported(f"the element type {type_name(code)}")
    return _DTYPES_BY_CODE[code]


def held_as(code: int) -> DType | None:
    """The element type in which a stored tensor is held, if any."""
    return FOUR_BITS.get(code, _DTYPES_BY_CODE.get(code))


def containers(type_: TypeProto) -> tuple[str, ...]:
    """ "optional" and "sequence", for those that a type wraps around its tensors."""
    kind = type_.WhichOneof("value")
    if kind not in ("optional_type", "sequence_type"):
        return ()
    return kind.removesuffix("_type"), *containers(getattr(type_, kind).elem_type)


def contained(type_: TypeProto) -> TypeProto:
    """What is inside those."""
    for kind in containers(type_):
        type_ = getattr(type_, f"{kind}_type").elem_type
    return type_


def other_kind(value: ValueInfoProto) -> str | None:
    """What to call an input or output that neither is a tensor nor contains just tensors."""
    kind = contained(value.type).WhichOneof("value")
    return (
        None if kind in ("tensor_type", None) else f"an input or output of {kind.replace('_', ' ')}"
    )


def declared_dtype(value: ValueInfoProto) -> DType:
    if kind := other_kind(value):
        raise Unsupported(kind)
    return dtype_of(contained(value.type).tensor_type.elem_type)


def declared_shape(type_: TypeProto) -> tuple[Dimension, ...] | None:
    if not type_.tensor_type.HasField("shape"):
        return None
    return tuple(
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or None
        for d in type_.tensor_type.shape.dim
    )


def type_of(tensor: TensorProto) -> TensorType:
    code = tensor.data_type
    return TensorType(tuple(tensor.dims), FOUR_BITS[code] if code in FOUR_BITS else dtype_of(code))


def to_array(tensor: TensorProto, folders: list[Path]) -> Array:
    """A tensor's values. External data is read from the first of `folders`."""
    type_ = type_of(tensor)
    try:
        if tensor.data_location == TensorProto.EXTERNAL:
            array = _read_external(tensor, folders)
        else:
            array = onnx.numpy_helper.to_array(tensor)
    except (MXNetError, OSError, ValueError) as error:
        raise MXNetError(f"cannot read the tensor {tensor.name!r}: {error}") from error
    if type_.dtype.kind == "b":
        return np.asarray(array.view(np.uint8) != 0)
    return array.astype(type_.dtype, copy=False)


def _read_external(tensor: TensorProto, folders: list[Path]) -> Array:
    entries = _entries(tensor)
    location = str(entries.get("location", ""))
    if not folders:
        raise MXNetError(f"its data is in the file {location!r}, so give the model as a path")
    path = Path(os.path.realpath(folders[0] / location))
    if os.path.isabs(location) or not any(map(path.is_relative_to, folders)):
        raise MXNetError(f"its file {location!r} is outside the model's folder")
    if not path.is_file():
        raise MXNetError(f"its file {location!r} is not in {folders[0]}")
    code, count = tensor.data_type, math.prod(tensor.dims)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(code)
    nbytes = (count + 1) // 2 if code in FOUR_BITS else count * dtype.itemsize
    offset, length = int(entries.get("offset") or 0), int(entries.get("length") or nbytes)
    if length != nbytes or not 0 <= offset <= path.stat().st_size - length:
        raise MXNetError(f"{location!r} does not hold its {nbytes} bytes at {offset}")
    block = np.empty(nbytes + _CACHE_LINE, UINT8)
    stored = block[-block.ctypes.data % _CACHE_LINE :][:nbytes]
    with path.open("rb") as file:
        file.seek(offset)
        count, stamp = file.readinto(stored.data), scanning.stamp_of(file)
    if count != nbytes or entries.get(scanning.STAMP, stamp) != stamp:
        raise MXNetError(f"{location!r} has changed while it was being read")
    if code in FOUR_BITS:
        inline = TensorProto(data_type=code, dims=tensor.dims, raw_data=stored.tobytes())
        return onnx.numpy_helper.to_array(inline)
    return stored.view(dtype).reshape(tuple(tensor.dims))
