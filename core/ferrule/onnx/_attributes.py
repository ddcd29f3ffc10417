"""A node's attributes as Python values that hold no reference to the protobuf."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import AttributeProto, NodeProto, TensorProto, helper, numpy_helper

_CONSTANT_FORMS = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
    "value_string": object,
    "value_strings": object,
}


def attributes_of(
    node: NodeProto, read_tensor: Callable[[TensorProto], NDArray[Any] | None]
) -> dict[str, Any]:
    """Every attribute except the subgraphs."""
    values: dict[str, Any] = {}
    for attribute in node.attribute:
        value = helper.get_attribute_value(attribute)
        match attribute.type:
            case AttributeProto.FLOAT | AttributeProto.INT:
                values[attribute.name] = value
            case AttributeProto.FLOATS | AttributeProto.INTS:
                values[attribute.name] = list(value)
            case AttributeProto.STRING:
                values[attribute.name] = value.decode(errors="replace")
            case AttributeProto.STRINGS:
                values[attribute.name] = [text.decode(errors="replace") for text in value]
            case AttributeProto.TENSOR:
                values[attribute.name] = read_tensor(value)
            case kind if kind != AttributeProto.GRAPH:
                values[attribute.name] = None
    return values


def constant_of(node: NodeProto) -> TensorProto | None:
    """The tensor of a Constant node, unless it is sparse."""
    if len(node.attribute) != 1 or len(node.output) != 1:
        raise ValueError("it must have one attribute and one output")
    (attribute,) = node.attribute
    if attribute.name == "sparse_value":
        return None
    if attribute.name == "value" and attribute.HasField("t"):
        return attribute.t
    if attribute.name not in _CONSTANT_FORMS:
        raise ValueError(f"its attribute {attribute.name} holds no value")
    value = helper.get_attribute_value(attribute)
    return numpy_helper.from_array(np.array(value, dtype=_CONSTANT_FORMS[attribute.name]))
