"""ONNX's dtypes and stored tensors."""

import onnx
from onnx import TensorProto, numpy_helper

from ferrule._array.conversion import asarray
from ferrule._core import Array, DType, dtypes

_ONNX_NAMES = {"float32": "FLOAT", "float64": "DOUBLE"}

DTYPES: dict[int, DType] = {
    getattr(TensorProto, _ONNX_NAMES.get(name, name.upper())): dtype
    for name, dtype in dtypes.items()
}


def dtype_name(code: int) -> str:
    known = code in TensorProto.DataType.values()
    return str(TensorProto.DataType.Name(code)) if known else f"number {code}"


def read_tensor(tensor: onnx.TensorProto) -> Array:
    return asarray(numpy_helper.to_array(tensor), device="cpu")
