"""ONNX's types in onnxruntime's notation, such as "seq(map(int64,tensor(float)))"."""

from onnx import TensorProto, TypeProto, helper

from ferrule._base.errors import UnsupportedError
from ferrule.onnx._tensors import dtype_name


def type_text(type_proto: TypeProto) -> str:
    match type_proto.WhichOneof("value"):
        case "tensor_type":
            return f"tensor({dtype_name(type_proto.tensor_type.elem_type).lower()})"
        case "sequence_type":
            return f"seq({type_text(type_proto.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({type_text(type_proto.optional_type.elem_type)})"
        case "map_type":
            key = dtype_name(type_proto.map_type.key_type).lower()
            return f"map({key},{type_text(type_proto.map_type.value_type)})"
        case other:
            return str(other).removesuffix("_type")


def parsed_type(text: str) -> TypeProto:
    kind, _, inner = text.removesuffix(")").partition("(")
    match kind:
        case "tensor":
            return helper.make_tensor_type_proto(_code(inner), None)
        case "seq":
            return helper.make_sequence_type_proto(parsed_type(inner))
        case "optional":
            return helper.make_optional_type_proto(parsed_type(inner))
        case "map":
            key, _, value = inner.partition(",")
            return helper.make_map_type_proto(_code(key), parsed_type(value.strip()))
    raise UnsupportedError(f"it has a value of the type {text}")


def _code(name: str) -> int:
    return int(TensorProto.DataType.Value(name.upper()))


def is_exchangeable(type_proto: TypeProto) -> bool:
    """Whether a Python object can stand for it: not if it is sparse, opaque or untyped."""
    match type_proto.WhichOneof("value"):
        case "tensor_type":
            return type_proto.tensor_type.elem_type in helper.get_all_tensor_dtypes()
        case "sequence_type" | "optional_type" as container:
            return is_exchangeable(getattr(type_proto, container).elem_type)
        case "map_type":
            return is_exchangeable(type_proto.map_type.value_type)
    return False
