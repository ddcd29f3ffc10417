"""Converts values between Ferrule's form and the host's, which is that of onnxruntime's Python API.

On the host a tensor is a NumPy array, a sequence is a list, a map is a dict, and an empty optional
is None. A foreign value, with strings, maps or a dtype that Ferrule lacks, has only that form.
"""

import ctypes
import reprlib
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, TypeProto, helper, numpy_helper

from ferrule._array.conversion import peek
from ferrule._base.errors import ArgumentError, DTypeError
from ferrule._core import Array, Device
from ferrule.onnx._ir import fits
from ferrule.onnx._onnxruntime.library import onnxruntime
from ferrule.onnx._onnxruntime.types import type_text
from ferrule.onnx._sequence import TensorSequence
from ferrule.onnx._tensors import constant_array
from ferrule.onnx._type_inference import is_foreign, value_of_type


def to_host(data: object) -> Any:
    """For immediate reading: the result may share memory with `data`."""
    if isinstance(data, TensorSequence):
        return [to_host(x) for x in data]
    return np.require(peek(data), requirements="C") if isinstance(data, Array) else data


def from_host(data: Any, type_proto: TypeProto, device: Device) -> object:
    if data is None or is_foreign(type_proto):
        return data
    if isinstance(data, list):
        return TensorSequence.of([constant_array(x, device=device) for x in data])
    return constant_array(data, device=device)


def host_copy(data: object) -> Any:
    """A model's result, which shares no memory with anything."""
    if isinstance(data, list | TensorSequence):
        return [host_copy(x) for x in data]
    data = to_host(data)
    return data.copy() if isinstance(data, np.ndarray | dict) else data


def type_of(data: object) -> TypeProto:
    """The type of a host value, without its shape."""
    if isinstance(data, np.ndarray):
        return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(data.dtype), None)
    if isinstance(data, list) and data:
        return helper.make_sequence_type_proto(type_of(data[0]))
    raise DTypeError(f"cannot tell the type of {reprlib.repr(data)}; declare it in the model")


def checked_input(subject: str, data: Any, type_proto: TypeProto) -> Any:
    """A caller's value in the host's form. onnxruntime itself would turn any object into text."""
    match type_proto.WhichOneof("value"):
        case "tensor_type":
            return _checked_tensor(subject, to_host(data), type_proto)
        case "optional_type":
            content = type_proto.optional_type.elem_type
            return None if data is None else checked_input(subject, data, content)
        case "sequence_type" if isinstance(data, list | tuple):
            item = TypeProto()
            item.CopyFrom(type_proto.sequence_type.elem_type)
            if item.HasField("tensor_type"):  # Exporters declare the first item's shape for all.
                item.tensor_type.ClearField("shape")
            return [checked_input(f"item {at} of {subject}", x, item) for at, x in enumerate(data)]
        case "map_type" if isinstance(data, Mapping):
            codes = (
                type_proto.map_type.key_type,
                type_proto.map_type.value_type.tensor_type.elem_type,
            )
            key, value = (_scalar_maker(subject, code) for code in codes)
            return {key(k): value(v) for k, v in data.items()}
    raise DTypeError(f"{subject} must be {type_text(type_proto)}, not {type(data).__name__}")


def _scalar_maker(subject: str, code: int) -> Any:
    kind = helper.tensor_dtype_to_np_dtype(code).kind
    accepted, python_type = {"O": (str, str), "i": (Integral, int)}.get(kind, (Real, float))

    def checked(x: object) -> object:
        if not isinstance(x, accepted):
            raise DTypeError(f"{subject} must hold {python_type.__name__}, not {reprlib.repr(x)}")
        return python_type(x)

    return checked


def _checked_tensor(subject: str, data: object, type_proto: TypeProto) -> NDArray[Any]:
    code = type_proto.tensor_type.elem_type
    dtype = helper.tensor_dtype_to_np_dtype(code)
    if code == TensorProto.STRING:
        x = np.array(data, object, order="C")
        x.flat[:] = list(map(_scalar_maker(subject, code), x.flat))
    elif isinstance(data, np.ndarray | np.generic) and data.dtype == dtype:
        x = np.array(data, order="C")
    else:
        found = getattr(data, "dtype", type(data).__name__)
        raise DTypeError(f"{subject} must be an array of {dtype}, not {found}")
    shape = value_of_type("", type_proto).shape
    if not fits(x.shape, shape):
        raise ArgumentError(f"{subject} must have shape {shape}, not {x.shape}")
    return x


def needs_bytes(type_proto: TypeProto) -> bool:
    """Whether it is a tensor of a dtype from ml_dtypes, which onnxruntime takes only as bytes."""
    code = type_proto.tensor_type.elem_type
    return bool(code) and helper.tensor_dtype_to_np_dtype(code).isbuiltin != 1


def to_ort_value(x: NDArray[Any]) -> Any:
    """The caller keeps `x` alive."""
    ort_value = onnxruntime().OrtValue
    if not needs_bytes(type_of(x)):
        return ort_value.ortvalue_from_numpy(x)
    tensor = numpy_helper.from_array(x)  # It packs the dtypes that are narrower than a byte.
    result, data = (
        ort_value.ortvalue_from_shape_and_type(x.shape, tensor.data_type),
        tensor.raw_data,
    )
    if len(data) != result.tensor_size_in_bytes():
        raise DTypeError(f"onnx and onnxruntime store {x.dtype} in different ways")
    if data:
        ctypes.memmove(result.data_ptr(), data, len(data))
    return result


def from_ort_value(value: Any) -> NDArray[Any]:
    size = value.tensor_size_in_bytes()
    data = bytes((ctypes.c_char * size).from_address(value.data_ptr())) if size else b""
    tensor = TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=data)
    return numpy_helper.to_array(tensor)
