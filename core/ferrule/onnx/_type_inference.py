"""Type and shape inference at load, one node at a time.

The types choose function bodies, show which dtypes a model needs, and catch nodes with mismatched
inputs. A run relies on none of the shapes.
"""

from collections.abc import Mapping, Sequence

import onnx
from onnx import NodeProto, TensorProto, TypeProto, helper, shape_inference
from onnx.defs import OpSchema

from ferrule.onnx._ir import Value
from ferrule.onnx._registry import SymbolicShape
from ferrule.onnx._tensors import DTYPES

_ITERATION = helper.make_tensor_type_proto(TensorProto.INT64, [])
_CONDITION = helper.make_tensor_type_proto(TensorProto.BOOL, None)


def is_known(type_proto: TypeProto) -> bool:
    return (
        type_proto.WhichOneof("value") is not None
        and element_type(type_proto) != TensorProto.UNDEFINED
    )


def element_type(type_proto: TypeProto) -> int | None:
    """The code of the dtype, inside any sequence or optional. None for a map, say."""
    match type_proto.WhichOneof("value"):
        case "sequence_type" | "optional_type" as container:
            return element_type(getattr(type_proto, container).elem_type)
        case "tensor_type" | None:
            return int(type_proto.tensor_type.elem_type)
    return None


def is_foreign(type_proto: TypeProto) -> bool:
    return is_known(type_proto) and element_type(type_proto) not in DTYPES


def value_of_type(name: str, type_proto: TypeProto) -> Value:
    is_tensor = type_proto.WhichOneof("value") in ("tensor_type", None)
    dtype = DTYPES.get(type_proto.tensor_type.elem_type)
    return Value(name, dtype, _lengths(type_proto), is_tensor, is_foreign(type_proto))


def _lengths(type_proto: TypeProto) -> SymbolicShape | None:
    if not type_proto.tensor_type.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in type_proto.tensor_type.shape.dim
    )


def merged(found: TypeProto, declared: TypeProto | None) -> TypeProto:
    """Fill in what is missing from what the model declares."""
    if declared is None or not is_known(declared):
        return found
    lacks_shape = found.HasField("tensor_type") and not found.tensor_type.HasField("shape")
    agrees = found.tensor_type.elem_type == declared.tensor_type.elem_type
    return declared if not is_known(found) or (lacks_shape and agrees) else found


def without_shape(type_proto: TypeProto) -> TypeProto:
    match type_proto.WhichOneof("value"):
        case "tensor_type":
            return helper.make_tensor_type_proto(type_proto.tensor_type.elem_type, None)
        case "sequence_type":
            return helper.make_sequence_type_proto(
                without_shape(type_proto.sequence_type.elem_type)
            )
    return type_proto


def inferred(
    schema: OpSchema,
    node: NodeProto,
    types: Mapping[str, TypeProto],
    data: Mapping[str, TensorProto],
    opsets: Mapping[str, int],
) -> list[TypeProto]:
    """The type of each output. Raises for a node that does not fit its schema."""
    if not all(map(is_known, types.values())):
        if node.op_type == "Cast":  # It ends the unknown types that follow a custom op.
            return [helper.make_tensor_type_proto(helper.get_node_attr_value(node, "to"), None)]
        return []
    if (
        schema.deprecated
    ):  # ONNX has no inference for these. Each keeps the dtype of its first input.
        return [without_shape(type_proto) for type_proto in types.values()][:1]
    imports = [helper.make_opsetid(*opset) for opset in opsets.items()]
    try:
        found = shape_inference.infer_node_outputs(
            schema, node, dict(types), dict(data), opset_imports=imports
        )
    except shape_inference.InferenceError:
        # Shapes that do not fit are for the run to report: the node may be in a branch never taken.
        bare = {name: without_shape(type_proto) for name, type_proto in types.items()}
        try:
            found = shape_inference.infer_node_outputs(schema, node, bare, opset_imports=imports)
        except shape_inference.InferenceError:
            return []
    return [found.get(name, TypeProto()) for name in node.output]


def of_body_inputs(
    node: NodeProto, body: onnx.GraphProto, given: Sequence[TypeProto]
) -> list[TypeProto]:
    """The last inputs of a Loop or a Scan go to its body, where their shapes may differ."""
    given = [_ITERATION, _CONDITION, *given[2:]] if node.op_type == "Loop" else given
    if len(body.input) > len(given):
        raise ValueError(f"its body takes {len(body.input)} inputs, but gets {len(given)}")
    return [without_shape(type_proto) for type_proto in given[len(given) - len(body.input) :]]


def of_body_results(node: NodeProto, results: Sequence[TypeProto]) -> list[TypeProto]:
    """The first output of a Loop's body is the condition, which is not an output of the Loop."""
    return [without_shape(type_proto) for type_proto in results[node.op_type == "Loop" :]]
