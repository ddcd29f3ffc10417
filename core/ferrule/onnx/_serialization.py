"""Serializes a loaded model, for pickling and `to_device`, without keeping its weights twice."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError, Message
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, external_data_helper, numpy_helper

from ferrule._array.conversion import peek
from ferrule._core import Array
from ferrule.onnx._ir import Value
from ferrule.onnx._tensors import read_tensor
from ferrule.onnx._weight_storage import Storage


class StrippedModel:
    """The ModelProto without its main graph's initializers, and the arrays that hold them."""

    def __init__(
        self,
        proto: ModelProto,
        path: Path | None,
        initializers: Mapping[Value, TensorProto],
        arrays: Mapping[Value, Array | NDArray[Any]],
        storages: Mapping[Value, Storage],
    ) -> None:
        in_main_graph = {id(tensor): tensor for tensor in proto.graph.initializer}
        self._weights = {
            initializers[value].name: (x, storages.get(value))
            for value, x in arrays.items()
            if id(initializers[value]) in in_main_graph
        }
        self._proto = ModelProto(
            ir_version=proto.ir_version, opset_import=proto.opset_import, functions=proto.functions
        )
        self._proto.graph.name = proto.graph.name
        for part in ("node", "input", "output", "value_info"):
            getattr(self._proto.graph, part).extend(getattr(proto.graph, part))
        # An initializer that only dead nodes read was never loaded, and they still need its type.
        self._proto.graph.initializer.extend(
            TensorProto(name=x.name, data_type=x.data_type, dims=x.dims)
            for x in proto.graph.initializer
            if x.name not in self._weights
        )
        if path:
            inline_external_data(self._proto, path)

    def serialized(self) -> tuple[bytes, tuple[bytes, ...]]:
        """The model and each weight as separate messages, since one message holds at most 2 GiB."""
        weights = []
        for name, (x, storage) in self._weights.items():
            values = peek(x) if isinstance(x, Array) else x
            tensor = numpy_helper.from_array(storage.decoded(values) if storage else values, name)
            weights.append(tensor.SerializeToString())
        return self._proto.SerializeToString(), tuple(weights)


def with_weights(graph: bytes, weights: Sequence[bytes]) -> ModelProto:
    proto = ModelProto.FromString(graph)
    for weight in weights:
        if not isinstance(weight, bytes):
            raise DecodeError(f"a weight is {type(weight).__name__}, not bytes")
        proto.graph.initializer.add().ParseFromString(weight)
    return proto


def inline_external_data(proto: ModelProto, path: Path | None) -> None:
    for tensor in _tensors_in(proto):
        if external_data_helper.uses_external_data(tensor):
            tensor.CopyFrom(numpy_helper.from_array(read_tensor(tensor, path), tensor.name))


def _tensors_in(message: Any) -> Iterator[TensorProto]:
    """The tensors in attributes, subgraphs and functions."""
    if isinstance(message, TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for part in [value] if isinstance(value, Message) else value:
                yield from _tensors_in(part)
