"""Reads a model as a session's options ask."""

import os
from pathlib import Path
from typing import Any

import onnx
from onnx import GraphProto, ModelProto, TensorProto

from symbind.base import MXNetError
from symbind.formats import files
from symbind.formats.onnx import protos, reader
from symbind.formats.onnx.outline import Outline
from symbind.onnxruntime._options import DATA_FOLDER, SessionOptions
from symbind.onnxruntime.capi import onnxruntime_pybind11_state as errors

Source = str | os.PathLike[str] | bytes


def load(source: Source, options: SessionOptions) -> tuple[reader.Model, tuple[Any, ...]]:
    """The model, and as plain data its inputs, outputs, defaults and metadata."""
    if not isinstance(source, str | os.PathLike | bytes):
        raise TypeError(f"A model is a path or bytes, not {type(source).__name__}")
    if not isinstance(source, bytes) and not os.path.exists(os.path.expanduser(source)):
        raise errors.NoSuchFile(f"There is no file {os.fspath(source)}")
    try:
        proto, folders = protos.load_model(source, not options.optimized_model_filepath)
    except MXNetError as error:
        raise errors.InvalidProtobuf(str(error)) from None
    if DATA_FOLDER in options._entries and not folders:
        folders = [Path(options._entries[DATA_FOLDER]).resolve()]
    _fix_extents(proto.graph, options)
    _replace_initializers(proto.graph, options)
    try:
        model = reader.read_loaded(proto, folders, files.describe(source))
    except MXNetError as error:
        kind = errors.NotImplemented if isinstance(error, protos.Unsupported) else errors.Fail
        raise kind(str(error)) from error.__cause__
    if options.optimized_model_filepath:
        _save(proto, Path(options.optimized_model_filepath), folders)
    return model.in_float32(), _about(proto)


def _about(proto: ModelProto) -> tuple[Any, ...]:
    outline = Outline.of(proto)
    groups = outline.inputs, outline.outputs, outline.defaults
    return *([(x.name, x.type, x.shape or ()) for x in group] for group in groups), (
        {entry.key: entry.value for entry in proto.metadata_props},
        *(proto.doc_string, proto.domain, proto.graph.doc_string, proto.graph.name),
        *(proto.producer_name, proto.model_version),
    )


def _fix_extents(graph: GraphProto, options: SessionOptions) -> None:
    by_name, by_denotation = options._extents_by_name, options._extents_by_denotation
    for value in (*graph.input, *graph.output):
        for axis in value.type.tensor_type.shape.dim:
            extent = by_name.get(axis.dim_param, by_denotation.get(axis.denotation.lower()))
            if extent is not None and not axis.HasField("dim_value"):
                axis.dim_value = extent


def _replace_initializers(graph: GraphProto, options: SessionOptions) -> None:
    stored = {tensor.name: tensor for tensor in graph.initializer}
    for name, values in options._initializers.items():
        if name not in stored:
            raise errors.InvalidArgument(f"The model has no initializer {name!r}")
        given = onnx.numpy_helper.from_array(values, name)
        if (given.dims, given.data_type) != (stored[name].dims, stored[name].data_type):
            raise errors.InvalidArgument(f"The initializer {name!r} has another shape or type")
        stored[name].CopyFrom(given)


def _save(proto: ModelProto, path: Path, folders: list[Path]) -> None:
    """Compiling leaves no ONNX graph, so the model is saved as it is."""
    if path.suffix.lower() == ".ort":
        raise errors.NotImplemented("optimized_model_filepath cannot be an .ort file: use .onnx")
    is_split = any(x.data_location == TensorProto.EXTERNAL for x in proto.graph.initializer)
    if is_split and path.absolute().parent.resolve() not in folders[:1]:
        raise errors.NotImplemented("optimized_model_filepath must be beside the external data")
    files.write(path, proto.SerializeToString())
