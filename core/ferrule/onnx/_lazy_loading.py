"""Reads a model's file without its large weights, which can then go straight into their arrays.

Protobuf parses only whole messages from memory, and so would hold each weight twice more.
"""

import io
from typing import NamedTuple

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto

_LARGEST_INLINE = 4096  # Bytes of an initializer. Type inference reads only smaller ones.

_VARINT, _DELIMITED = 0, 2  # Wire types, as are the keys below.
_FIXED_SIZES = {1: 8, 5: 4}


class FileSpan(NamedTuple):
    file: io.BufferedIOBase
    start: int
    size: int

    def read(self) -> bytes:
        self.file.seek(self.start)
        return self.file.read(self.size)


class DeferredTensor(NamedTuple):
    tensor: TensorProto  # Kept alive, so that its id stays valid.
    raw_data: FileSpan


def read_model(file: io.BufferedIOBase) -> tuple[ModelProto, dict[int, DeferredTensor]]:
    """Return the model, and the initializers whose data is still in the file, by their id."""
    if not file.seekable():
        file = io.BytesIO(file.read())
    whole, graphs = _split(
        FileSpan(file, 0, file.seek(0, io.SEEK_END)), ModelProto.GRAPH_FIELD_NUMBER
    )
    model, deferred = ModelProto.FromString(whole), {}
    for graph in graphs:
        rest, initializers = _split(graph, GraphProto.INITIALIZER_FIELD_NUMBER)
        model.graph.MergeFromString(rest)
        for span in initializers:
            tensor = model.graph.initializer.add()
            if span.size <= _LARGEST_INLINE:
                tensor.MergeFromString(span.read())
                continue
            rest, raw_data = _split(span, TensorProto.RAW_DATA_FIELD_NUMBER)
            tensor.MergeFromString(rest)
            if raw_data and raw_data[-1].size > _LARGEST_INLINE:
                deferred[id(tensor)] = DeferredTensor(tensor, raw_data[-1])
            elif raw_data:
                tensor.raw_data = raw_data[-1].read()
    return model, deferred


def _split(message: FileSpan, number: int) -> tuple[bytes, list[FileSpan]]:
    """Return a message without one of its fields, and the span of each value of that field."""
    file, position, end = message.file, message.start, message.start + message.size
    rest, values, rest_start = [], [], position
    while position < end:
        file.seek(position)
        field, wire_type = divmod(_varint(file), 8)
        if not field or wire_type not in (_VARINT, _DELIMITED, *_FIXED_SIZES):
            raise DecodeError("a field has no valid tag")
        size = _FIXED_SIZES.get(wire_type) or _varint(file) * (wire_type == _DELIMITED)
        start = file.tell()
        if start + size > end:
            raise DecodeError("a field is longer than its message")
        if (field, wire_type) == (number, _DELIMITED):
            rest.append(FileSpan(file, rest_start, position - rest_start))
            values.append(FileSpan(file, start, size))
            rest_start = start + size
        position = start + size
    rest.append(FileSpan(file, rest_start, end - rest_start))
    return b"".join([span.read() for span in rest if span.size]), values


def _varint(file: io.BufferedIOBase) -> int:
    value = 0
    for shift in range(0, 64, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise DecodeError("a number has no end")
