"""Parses a model's file around its large weights, which can then be read straight into arrays."""

import os
from collections.abc import Iterator
from typing import BinaryIO

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto

STAMP = "symbind.stamp"  # in the external data of a weight that was left in the model's own file

_LEAST_LEFT_BYTES = 2**16
_VARINT, _COUNTED = 0, 2  # protobuf's types on the wire
_FIXED_BYTES = {1: 8, 5: 4}


def stamp_of(file: BinaryIO) -> str:
    """It changes when the file is replaced or written."""
    status = os.fstat(file.fileno())
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"


def around_weights(file: BinaryIO, name: str) -> ModelProto:
    """The model, in which large initializers are external data in the file called `name`."""
    stamp = stamp_of(file)

    def merge(message: ModelProto | GraphProto | TensorProto, start: int, end: int) -> None:
        left = None
        for number, head, body, stop in [*_large_fields(file, start, end), (0, end, end, end)]:
            file.seek(start)
            message.MergeFromString(file.read(head - start))
            start = stop
            match message, number:
                case ModelProto(graph=graph), ModelProto.GRAPH_FIELD_NUMBER:
                    merge(graph, body, stop)
                case GraphProto(initializer=tensors), GraphProto.INITIALIZER_FIELD_NUMBER:
                    merge(tensors.add(), body, stop)
                case TensorProto(), TensorProto.RAW_DATA_FIELD_NUMBER:
                    left = {"location": name, "offset": body, "length": stop - body, STAMP: stamp}
                case _:
                    start = head
        if left and isinstance(message, TensorProto) and not message.data_location:
            message.data_location = TensorProto.EXTERNAL
            for key, value in left.items():
                message.external_data.add(key=key, value=str(value))

    merge(model := ModelProto(), 0, os.fstat(file.fileno()).st_size)
    return model


def _large_fields(file: BinaryIO, start: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """The number of each, and where its tag starts, its content starts, and it stops."""
    while start < end:
        file.seek(start)
        number, kind = divmod(_varint(file), 8)
        if not number or kind not in (_VARINT, _COUNTED, *_FIXED_BYTES):
            raise DecodeError("no field starts here")
        count = _FIXED_BYTES.get(kind) or _varint(file) * (kind == _COUNTED)
        body = file.tell()
        if body + count > end:
            raise DecodeError("a field is cut short")
        if count >= _LEAST_LEFT_BYTES:
            yield number, start, body, body + count
        start = body + count


def _varint(file: BinaryIO) -> int:
    number = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        number |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return number
    raise DecodeError("a number is cut short")
