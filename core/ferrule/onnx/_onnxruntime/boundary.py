"""A model's inputs and outputs that are no Ferrule arrays: strings, sequences, maps and so on."""

from onnx import TypeProto

from ferrule._base.errors import ArgumentError
from ferrule._core import Device
from ferrule.onnx._ir import Graph, TensorInfo, Value
from ferrule.onnx._onnxruntime.route import Route
from ferrule.onnx._onnxruntime.types import type_text
from ferrule.onnx._onnxruntime.values import checked_input, from_host


class Boundary:
    """A model has such values only if it was imported with a route."""

    def __init__(self, graph: Graph, route: Route | None, device: Device) -> None:
        self.defaults: dict[str, object] = {}  # The initializers of such inputs.
        self._device = device
        self._types: dict[str, TypeProto] = {}
        self._values = [
            x for x in (*graph.inputs, *graph.outputs) if x.is_foreign or not x.is_tensor
        ]
        for value in graph.inputs:
            if route and value.dtype is None:
                # It is copied, since a part of the file's protobuf would keep all of that alive.
                self._types[value.name] = TypeProto()
                self._types[value.name].CopyFrom(route.types[value])
                if value in route.constants:
                    self.defaults[value.name] = route.constants[value]

    def info(self, value: Value) -> TensorInfo:
        dtype = value.dtype or type_text(self._types[value.name])
        return TensorInfo(value.name, dtype, value.shape)

    def checked(self, name: str, data: object) -> object:
        type_proto = self._types[name]
        data = checked_input(f"input {name!r}", data, type_proto)
        return from_host(data, type_proto, self._device)

    def refuse_buckets(self) -> None:
        if self._values:
            raise ArgumentError(
                "onnx.load: buckets need a model whose inputs and outputs are all Ferrule arrays, "
                f"but {self._values[0].name!r} is not one"
            )
