"""The types of a model's values, as far as they are known at load.

They choose the bodies of functions, show which dtypes a model needs, and catch nodes whose inputs
do not go together. A run relies on none of the shapes.
"""

from collections.abc import Mapping, Sequence

import onnx
from onnx import NodeProto, TensorProto, TypeProto, helper, shape_inference
from onnx.defs import OpSchema

from ferrule.onnx._ir import Value
from ferrule.onnx._registry import Lengths
from ferrule.onnx._tensors import DTYPES

_ITERATION = helper.make_tensor_type_proto(TensorProto.INT64, [])
_CONDITION = helper.make_tensor_type_proto(TensorProto.BOOL, None)


def is_known(kind: TypeProto) -> bool:
    return kind.WhichOneof("value") is not None and element_type(kind) != TensorProto.UNDEFINED


def element_type(kind: TypeProto) -> int | None:
    """The code of the dtype, inside any sequence or optional. None for a map, say."""
    match kind.WhichOneof("value"):
        case "sequence_type" | "optional_type" as container:
            return element_type(getattr(kind, container).elem_type)
        case "tensor_type" | None:
            return int(kind.tensor_type.elem_type)
    return None


def value_of_type(name: str, kind: TypeProto) -> Value:
    is_tensor = kind.WhichOneof("value") in ("tensor_type", None)
    return Value(name, DTYPES.get(kind.tensor_type.elem_type), _lengths(kind), is_tensor)


def _lengths(kind: TypeProto) -> Lengths | None:
    if not kind.tensor_type.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in kind.tensor_type.shape.dim
    )


def merged(found: TypeProto, declared: TypeProto | None) -> TypeProto:
    """Fill in what is missing from what the model declares."""
    if declared is None or not is_known(declared):
        return found
    lacks_shape = found.HasField("tensor_type") and not found.tensor_type.HasField("shape")
    agrees = found.tensor_type.elem_type == declared.tensor_type.elem_type
    return declared if not is_known(found) or (lacks_shape and agrees) else found


def without_shape(kind: TypeProto) -> TypeProto:
    match kind.WhichOneof("value"):
        case "tensor_type":
            return helper.make_tensor_type_proto(kind.tensor_type.elem_type, None)
        case "sequence_type":
            return helper.make_sequence_type_proto(without_shape(kind.sequence_type.elem_type))
    return kind


def inferred(
    schema: OpSchema,
    node: NodeProto,
    types: Mapping[str, TypeProto],
    data: Mapping[str, TensorProto],
    opsets: Mapping[str, int],
) -> list[TypeProto]:
    """The type of each output. Raises for a node that does not fit its schema."""
    if not all(map(is_known, types.values())):
        return []
    if schema.deprecated:  # ONNX will not look at these. Each keeps the dtype of its first input.
        return [without_shape(kind) for kind in types.values()][:1]
    imports = [helper.make_opsetid(*opset) for opset in opsets.items()]
    try:
        found = shape_inference.infer_node_outputs(
            schema, node, dict(types), dict(data), opset_imports=imports
        )
    except shape_inference.InferenceError:
        # Shapes that do not fit are for the run to report: the node may be in a branch never taken.
        bare = {name: without_shape(kind) for name, kind in types.items()}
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
    return [without_shape(kind) for kind in given[len(given) - len(body.input) :]]


def of_body_results(node: NodeProto, results: Sequence[TypeProto]) -> list[TypeProto]:
    """A Loop keeps its body's first result, the condition, to itself."""
    return [without_shape(kind) for kind in results[node.op_type == "Loop" :]]
