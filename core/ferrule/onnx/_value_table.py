"""The values of a model that is being imported, with their ONNX types."""

import math
from collections.abc import Sequence

from onnx import NodeProto, TensorProto, TypeProto
from onnx.defs import OpSchema

from ferrule.onnx import _type_inference
from ferrule.onnx._ir import Value
from ferrule.onnx._scope import Scope

_MAX_INFERENCE_CONSTANT = 64  # Type inference sees the values of constants up to this size.


class ValueTable:
    def __init__(self) -> None:
        self.types: dict[Value, TypeProto] = {}
        self._small_constants: dict[Value, TensorProto] = {}

    def add(self, name: str, type_proto: TypeProto, scope: Scope) -> Value:
        value = _type_inference.value_of_type(name, type_proto)
        self.types[value] = type_proto
        scope.bind(name, value)
        return value

    def note_contents(self, value: Value, tensor: TensorProto) -> None:
        if math.prod(tensor.dims) <= _MAX_INFERENCE_CONSTANT and not tensor.external_data:
            self._small_constants[value] = tensor

    def types_of(self, values: Sequence[Value | None]) -> list[TypeProto]:
        return [self.types[value] if value else TypeProto() for value in values]

    def inferred(self, schema: OpSchema, node: NodeProto, scope: Scope) -> list[TypeProto]:
        """The types of the node's outputs."""
        inputs = {name: scope.find(name) for name in node.input if name}
        types = {name: self.types[x] for name, x in inputs.items()}
        data = {
            name: self._small_constants[x]
            for name, x in inputs.items()
            if x in self._small_constants
        }
        return _type_inference.inferred(schema, node, types, data, scope.opsets)
